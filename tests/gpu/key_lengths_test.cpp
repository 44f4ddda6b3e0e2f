// Packed sequences with key lengths of their own, in forms that no batch of requests has. Each sequence's
// rows are compared with the fp64 reference for that sequence alone.
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "attnbench/attention.h"
#include "bench/tensors.hpp"
#include "gpu_test.hpp"
#include "problem/abi.hpp"
#include "problem/sequences.hpp"

namespace attnbench {
namespace {

// With a sequence that has no queries, one that has no keys, and one with more queries than keys.
constexpr std::array<int32_t, 7> kQueryStarts{0, 3, 3, 203, 204, 604, 654};
constexpr std::array<int32_t, 7> kKeyStarts{0, 900, 940, 1040, 1040, 1700, 1750};

class KeyLengths : public GpuTest {
 protected:
  Buffer upload(const std::array<int32_t, 7>& starts) {
    Buffer buffer(gpu(), sizeof(starts));
    gpu().upload(buffer.data(), starts.data(), sizeof(starts));
    return buffer;
  }

  void run(Problem problem, const char* variant) {
    const Buffer query_starts = upload(kQueryStarts);
    const Buffer key_starts = upload(kKeyStarts);
    const Buffer lse(gpu(), problem.query_rows() * sizeof(float));
    problem.sequence_starts = reinterpret_cast<const int32_t*>(query_starts.data());
    problem.kv_sequence_starts = reinterpret_cast<const int32_t*>(key_starts.data());
    problem.sequences = kQueryStarts.size() - 1;
    AbiProblem<attnbench_params> abi(problem);
    attnbench_params params = *abi.get();
    params.lse = reinterpret_cast<float*>(lse.data());
    params.variant = variant;
    for (const auto& [plan_pass, run_pass] : {std::pair(&attnbench_plan_forward, &attnbench_forward),
                                              std::pair(&attnbench_plan_backward, &attnbench_backward)}) {
      attnbench_plan plan{.struct_bytes = sizeof(attnbench_plan)};
      ASSERT_EQ(plan_pass(&params, &plan), ATTNBENCH_OK) << attnbench_last_error();
      const Buffer workspace(gpu(), plan.workspace_bytes);
      workspace.fill(kPoison);
      ASSERT_EQ(run_pass(&params, workspace.data(), plan.workspace_bytes, gpu().stream()), ATTNBENCH_OK)
          << attnbench_last_error();
      gpu().synchronize();
    }
  }

  // The first head's rows. An empty `expected` stands for zeros.
  void expect_rows(const TensorView& view, const std::vector<double>& expected, const char* name) {
    const std::vector<float> actual = gpu().gather_rows(view, first_head(view));
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      const double wanted = expected.empty() ? 0 : expected[i];
      error += (actual[i] - wanted) * (actual[i] - wanted);
      norm += wanted * wanted;
    }
    EXPECT_LE(std::sqrt(error), 1e-2 * std::sqrt(norm)) << name;
  }

  void expect_sequence(const Problem& packed, size_t sequence) {
    const Problem own = alone(packed, Sequences(kQueryStarts, kKeyStarts), static_cast<int64_t>(sequence));
    QueryReference by_query;
    KeyReference by_key;
    if (own.seq > 0 && own.seq_kv > 0) {
      std::vector<int64_t> keys(own.seq_kv);
      std::iota(keys.begin(), keys.end(), 0);
      by_query = gpu().reference_query_rows(own, first_head(own.q), {});
      by_key = gpu().reference_key_rows(own, 0, 0, keys, {});
    }
    if (own.seq > 0) {
      expect_rows(own.o, by_query.o, "O");
      expect_rows(own.d_q, by_query.d_q, "dQ");
    }
    if (own.seq_kv > 0) {
      expect_rows(own.d_k, by_key.d_k, "dK");
      expect_rows(own.d_v, by_key.d_v, "dV");
    }
  }

  static std::vector<RowId> first_head(const TensorView& view) {
    std::vector<RowId> rows(view.tokens);
    for (int64_t token = 0; token < view.tokens; ++token) rows[token].token = token;
    return rows;
  }
};

TEST_F(KeyLengths, EachSequenceIsAProblemOfItsOwn) {
  if (sanitizer() == "racecheck") GTEST_SKIP() << "takes many minutes under racecheck";
  for (const int64_t head_dim : {64, 128, 256}) {
    for (const CausalAlign align : {CausalAlign::kBottomRight, CausalAlign::kTopLeft}) {
      const Case c{{.heads = 4,
                    .kv_heads = 2,
                    .seq = kQueryStarts.back(),
                    .seq_kv = kKeyStarts.back(),
                    .head_dim = head_dim,
                    .causal = true,
                    .causal_align = align,
                    .window = align == CausalAlign::kTopLeft ? 70 : 0,
                    .pass = Pass::kFwdBwd}};
      const CaseTensors tensors(gpu(), c);
      for (const Tensor& input : tensors.inputs()) gpu().fill_normal(input.view, input.name.front(), 0, 1);
      for (const char* variant : {static_cast<const char*>(nullptr), "sm80"}) {
        for (const Tensor& output : tensors.outputs()) output.buffer.poison();
        ASSERT_NO_FATAL_FAILURE(run(tensors.problem(), variant));
        for (size_t sequence = 0; sequence + 1 < kQueryStarts.size(); ++sequence) {
          SCOPED_TRACE(testing::Message()
                       << describe(c) << (variant != nullptr ? ", sm80" : "") << ", sequence " << sequence);
          expect_sequence(tensors.problem(), sequence);
        }
      }
    }
  }
}

}  // namespace
}  // namespace attnbench
