// What the kinds of inputs put into Q, K and V.
#include <gmock/gmock.h>

#include <numeric>

#include "bench/tensors.hpp"
#include "cpu/cpu_device.hpp"
#include "problem/stored_rows.hpp"
#include "spec/inputs.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

// The scaled scores of the last head's first query.
std::vector<double> scores_of(const Case& c) {
  CpuDevice device;
  const CaseTensors tensors(device, c);
  InputSource(device, c, recipe_of(c)).fill(tensors.problem(), 1);
  const std::vector<float> q =
      device.gather_rows(tensors.problem().q, std::vector<RowId>{{0, c.heads - 1, 0}});
  const Problem& problem = tensors.problem();
  const double scale = c.softmax_scale() * scale_of(problem.q_scale, 0, 0) * scale_of(problem.k_scale, 0, 0);
  std::vector<double> scores;
  for (int64_t key = 0; key < c.seq_kv; ++key) {
    const std::vector<float> k = device.gather_rows(
        problem.k, std::vector{stored_rows(problem, &Problem::k).place({0, c.kv_heads - 1, key})});
    scores.push_back(scale * std::inner_product(q.begin(), q.end(), k.begin(), 0.0, std::plus<>(),
                                                std::multiplies<double>()));
  }
  return scores;
}

Case with_inputs(std::string_view kind, int64_t keys, Dtype dtype = Dtype::kBf16, double scale = 0) {
  Case c{{.heads = 2, .kv_heads = 1, .seq_kv = keys, .head_dim = 128, .dtype = dtype, .scale = scale}};
  c.inputs = intern(kind);
  return c;
}

// The root mean square of the scores less `shift`.
double spread_around(const std::vector<double>& scores, const std::function<double(double key)>& shift) {
  double squares = 0;
  for (size_t key = 0; key < scores.size(); ++key)
    squares += std::pow(scores[key] - shift(static_cast<double>(key)), 2);
  return std::sqrt(squares / static_cast<double>(scores.size()));
}

TEST(Inputs, GiveTheScoresThatTheirNamesPromiseAtAnyScale) {
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBf16}) {
    for (const double scale : {0.0, 0.01, 1.0}) {
      const auto scores = [&](std::string_view kind) {
        return scores_of(with_inputs(kind, 700, dtype, scale));
      };
      EXPECT_NEAR(spread_around(scores("sharp"), [](double) { return 0; }), 10, 2);
      EXPECT_NEAR(spread_around(scores("offset"), [](double) { return 1000; }), 1, 3);
      EXPECT_NEAR(spread_around(scores("rising"), [](double key) { return key / 4; }), 1, 0.3);
      EXPECT_NEAR(spread_around(scores("first-key"), [](double key) { return key == 0 ? 10 : 0; }), 1, 0.2);
      EXPECT_NEAR(scores("first-key").front(), 10, 3);
    }
  }
}

// Q's channel has four bits, which leave the size of a shift within a sixteenth.
TEST(Inputs, KeepTheirScoresInPagesOfE4m3) {
  const auto scores = [](std::string_view kind) {
    Case c = with_inputs(kind, 5000, Dtype::kE4m3);
    c.page_size = 48;
    return scores_of(c);
  };
  EXPECT_NEAR(spread_around(scores("sharp"), [](double) { return 0; }), 10, 2);
  EXPECT_NEAR(scores("offset").back(), 1000, 1000.0 / 16);
  EXPECT_NEAR(spread_around(scores("first-key"), [](double key) { return key == 0 ? 10 : 0; }), 1, 0.2);
  EXPECT_NEAR(scores("first-key").front(), 10, 3);
  const std::vector<double> rising = scores("rising");
  const double step = rising.back() / 4999;
  EXPECT_NEAR(step, 0.25, 0.25 / 16);
  EXPECT_LT(spread_around(rising, [&](double key) { return key * step; }), 3);
}

TEST(Inputs, RiseWithEveryKeyPastWhatBf16Counts) {
  const std::vector<double> scores = scores_of(with_inputs("rising", 70000));
  const double step = scores.back() / 69999;
  EXPECT_NEAR(step, 0.25, 0.002);
  EXPECT_NEAR(spread_around(scores, [&](double key) { return step * key; }), 1, 1);
}

TEST(Inputs, EachPackedSequenceHasAFirstKey) {
  Case c = with_inputs("first-key", 1);
  c.lengths = intern("30+0+20");
  const std::vector<double> scores = scores_of(PatternResolver(0).resolve(c));
  for (size_t key = 0; key < scores.size(); ++key) EXPECT_EQ(scores[key] > 5, key == 0 || key == 30) << key;
}

TEST(Inputs, AFileIsRepeatedAndItsChannelsRotate) {
  auto recording = std::make_shared<Recording>();
  for (RecordedTensor& tensor : recording->tensors) {
    tensor = {
        .batch = 2, .heads = &tensor == &recording->tensors.front() ? 4 : 2, .tokens = 3, .head_dim = 5};
    tensor.values.resize(tensor.batch * tensor.heads * tensor.tokens * tensor.head_dim);
    std::iota(tensor.values.begin(), tensor.values.end(), 1.0F);
  }
  Case c{{.batch = 3, .heads = 12, .kv_heads = 4, .seq = 3, .seq_kv = 3, .head_dim = 5}};
  c.recording = {recording};
  CpuDevice device;
  const CaseTensors tensors(device, c);
  const Problem& problem = tensors.problem();
  for (const int64_t rotation : {0, 7}) {
    InputSource(device, c, {.recorded = true}).fill(problem, 0, rotation);
    for (const auto& [which, view] :
         {std::pair(Recorded::kQ, problem.q), std::pair(Recorded::kV, problem.v)}) {
      for (int64_t number = 0; number < row_count(view); ++number) {
        const RowId row = row_at(view, number);
        std::vector<float> values = device.gather_rows(view, {&row, 1});
        std::rotate(values.begin(), values.begin() + rotation % 5, values.end());
        ASSERT_THAT(values,
                    ::testing::ElementsAreArray(recorded_row(c, which, row.batch, row.head, row.token)));
      }
    }
  }
}

}  // namespace
}  // namespace attnbench
