#include "cpu/reference.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "bench/check_cases.hpp"
#include "bench/compare.hpp"
#include "bench/harness.hpp"
#include "bench/reference.hpp"
#include "bench/tensors.hpp"
#include "cpu/cpu_device.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

std::vector<RowId> all_rows(const TensorView& view) {
  std::vector<RowId> rows;
  for (int64_t row = 0; row < row_count(view); ++row) rows.push_back(row_at(view, row));
  return rows;
}

TEST(Reference, GivesTheKnownAnswersOfTheEdgeCases) {
  CpuDevice device;
  const test::Harness harness(device);
  int known = 0;
  for (const EdgeCase& edge : edge_cases()) {
    if (edge.inputs.expected_o.empty()) continue;
    ++known;
    Case c = PatternResolver(0).resolve(edge.shapes.at(0));
    c.dtype = Dtype::kF32;
    const CaseTensors tensors(device, c);
    InputSource(device, c, edge.inputs).fill(tensors.problem(), 0);
    const std::vector<double> o =
        Reference(harness.session, c, tensors.problem()).query_rows(all_rows(tensors.problem().o), {}).o;
    for (size_t i = 0; i < o.size(); ++i) {
      EXPECT_NEAR(o[i], edge.inputs.expected_o.at(i / c.head_dim), 1e-12) << edge.name;
    }
  }
  EXPECT_EQ(known, 13);
}

class ReferenceGradients : public ::testing::TestWithParam<Case> {
 protected:
  ReferenceGradients() { draw_inputs(device_, problem_, {}, 1); }

  // The loss is the sum of O * dO, so its gradient with respect to O is dO.
  double loss() {
    const std::vector<RowId> rows = all_rows(problem_.o);
    const std::vector<double> o = cpu::reference_query_rows(problem_, rows).o;
    return std::inner_product(o.begin(), o.end(), device_.gather_rows(problem_.d_o, rows).begin(), 0.0);
  }

  void expect_finite_differences(const TensorView& input, const std::vector<double>& gradient) {
    ASSERT_EQ(gradient.size(), row_count(input) * input.head_dim);
    for (int64_t i = 0; i < std::ssize(gradient); ++i) {
      float& value =
          reinterpret_cast<float*>(row_address(input, row_at(input, i / input.head_dim)))[i % input.head_dim];
      const float original = value;
      const double above = value = original + 0x1p-12F;
      const double loss_above = loss();
      const double below = value = original - 0x1p-12F;
      const double loss_below = loss();
      value = original;
      EXPECT_NEAR(gradient[i], (loss_above - loss_below) / (above - below), 1e-6) << "element " << i;
    }
  }

  CpuDevice device_;
  CaseTensors tensors_{device_, GetParam()};
  const Problem& problem_ = tensors_.problem();
};

TEST_P(ReferenceGradients, MatchFiniteDifferences) {
  expect_finite_differences(problem_.q, cpu::reference_query_rows(problem_, all_rows(problem_.q)).d_q);

  KeyReference all;
  for (const KeySample& head : sample_keys(GetParam(), problem_.batch * problem_.kv_heads, 0)) {
    const KeyReference part = cpu::reference_key_rows(problem_, head.batch, head.kv_head, head.keys);
    all.d_k.insert(all.d_k.end(), part.d_k.begin(), part.d_k.end());
    all.d_v.insert(all.d_v.end(), part.d_v.begin(), part.d_v.end());
  }
  expect_finite_differences(problem_.k, all.d_k);
  expect_finite_differences(problem_.v, all.d_v);
  if (!problem_.sinks) return;

  std::vector<double> d_sinks(problem_.heads);
  for (int64_t head = 0; head < problem_.batch * problem_.heads; ++head) {
    const int64_t own = head % problem_.heads;
    d_sinks[own] += cpu::reference_sink_gradients(problem_, head / problem_.heads, own / problem_.group())
                        .at(own % problem_.group());
  }
  expect_finite_differences(problem_.sink_logits, d_sinks);
}

Case grouped(int64_t seq, int64_t seq_kv, bool causal, int64_t window, CausalAlign align = {}) {
  return {{2, 4, 2, seq, seq_kv, 3, Dtype::kF32, causal, align, window, Pass::kBwd}};
}

Case trained(std::string_view lengths, std::string_view mask, double dropout) {
  Case c = grouped(6, 6, false, 0);
  c.lengths = intern(lengths);
  c.mask = intern(mask);
  c.dropout = dropout;
  return PatternResolver(0).resolve(c);
}

Case scaled(double scale) {
  Case c = grouped(4, 5, true, 0);
  c.scale = scale;
  return c;
}

Case with_model_options(Case c) {
  c.v_head_dim = 5;
  c.softcap = 0.7;
  c.sinks = true;
  c.chunk = 3;
  return c;
}

INSTANTIATE_TEST_SUITE_P(ModelOptions, ReferenceGradients,
                         ::testing::Values(with_model_options(grouped(6, 4, true, 0)),
                                           with_model_options(trained("2+4", "0.7", 0.2))));

INSTANTIATE_TEST_SUITE_P(Scales, ReferenceGradients, ::testing::Values(scaled(0.05), scaled(1.5)));

INSTANTIATE_TEST_SUITE_P(Patterns, ReferenceGradients,
                         ::testing::Values(trained("2+0+4", "none", 0), trained("none", "0.5", 0),
                                           trained("none", "none", 0.4), trained("3+3", "0.7", 0.2)));

INSTANTIATE_TEST_SUITE_P(Masks, ReferenceGradients,
                         ::testing::Values(grouped(4, 5, false, 0), grouped(6, 3, true, 0),
                                           grouped(5, 5, true, 2), grouped(4, 7, false, 2),
                                           grouped(3, 6, true, 0, CausalAlign::kTopLeft)));

}  // namespace
}  // namespace attnbench
