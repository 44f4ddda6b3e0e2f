// Every implementation against the fp64 reference, through the program.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "gpu_test.hpp"
#include "kernel_sweeps.hpp"
#include "spec/json.hpp"

namespace attnbench {
namespace {

class Implementations : public UnsanitizedGpuTest, public testing::WithParamInterface<std::string> {};
using LargeCases = UnsanitizedGpuTest;

// Unlike `check`, this does not let `unsupported` pass.
nlohmann::json expect_all_ok(const std::string& flags) {
  const ProgramResult result = run_attnbench("run --samples 1 --warmup 0 --format json " + flags);
  EXPECT_EQ(result.exit_code, 0) << flags;
  nlohmann::json rows = result.rows();
  for (const nlohmann::json& row : rows) EXPECT_EQ(row["status"], "ok") << row;
  return rows;
}

// The rows of a `check` that must succeed.
nlohmann::json checked_rows(const std::string& flags) {
  const ProgramResult result = run_attnbench("check --format json " + flags);
  EXPECT_EQ(result.exit_code, 0) << flags;
  return result.rows();
}

bool fits_fused(int64_t channels) {
  return channels % 8 == 0 && channels <= 256;
}

TEST_P(Implementations, PassTheEdgeCasesAndRandomShapes) {
  const nlohmann::json rows = checked_rows("--impls naive,fused,fused:sm80 --random 100 " + GetParam());
  EXPECT_GT(rows.size(), 100U);
  for (const nlohmann::json& row : rows) {
    const Case c = case_from_json(row["case"]);
    const bool may_decline = row["impl"] == "naive" ? has_requests(c) && c.seq != c.seq_kv
                                                    : !fits_fused(c.head_dim) || !fits_fused(c.value_dim());
    const bool excused = row["known_limit"] == true || row["status"] == "oom";
    EXPECT_TRUE(row["status"] == "ok" || excused || (may_decline && row["status"] == "unsupported")) << row;
  }
}

// In two halves, which run side by side.
INSTANTIATE_TEST_SUITE_P(, Implementations, testing::Values("--causal true", "--causal false"));

class EveryKernel : public UnsanitizedGpuTest, public testing::WithParamInterface<size_t> {};

TEST_P(EveryKernel, PassesItsSweep) {
  const KernelSweep sweep = kernel_sweeps().at(GetParam());
  int major = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
  if (sweep.needs_hopper() && major != 9) return;
  std::vector<std::string> impls;
  for (const std::string_view variant : sweep.variants)
    impls.push_back(fmt::format("fused{}{}", variant.empty() ? "" : ":", variant));
  std::vector<std::string_view> dtypes;
  for (const Dtype dtype : sweep.dtypes) dtypes.push_back(info_of(dtype).name);
  const nlohmann::json rows = checked_rows(fmt::format(
      "--pass fwd+bwd --impls {} --head-dim {} --dtypes {} --batch {} --heads {} --kv-heads {} --seq {} "
      "--causal={} "
      "--deterministic={} --lengths {} --block-mask {} --mask {} --dropout {} --softcap {} --sinks={} "
      "--chunk {} {}",
      fmt::join(impls, ","), fmt::join(sweep.head_dims, ","), fmt::join(dtypes, ","), sweep.batch,
      sweep.heads, sweep.kv_heads, fmt::join(sweep.seqs, ","), fmt::join(sweep.causal, ","),
      fmt::join(sweep.deterministic, ","), sweep.lengths, sweep.block_mask, sweep.mask, sweep.dropout,
      sweep.softcap, sweep.sinks, sweep.chunk,
      sweep.v_head_dim != 0 ? fmt::format("--v-head-dim {}", sweep.v_head_dim) : ""));
  EXPECT_GE(rows.size(), impls.size() * dtypes.size() * sweep.head_dims.size());
  for (const nlohmann::json& row : rows) EXPECT_EQ(row["status"], "ok") << row;
}

INSTANTIATE_TEST_SUITE_P(, EveryKernel, testing::Range(size_t{0}, kernel_sweeps().size()));

// Between them these reach each way of batching: strided, pointer arrays, stacked groups and misaligned
// heads.
TEST_F(LargeCases, NaiveRunsEveryDtypeLayoutAndGrouping) {
  const nlohmann::json rows = expect_all_ok(
      "--impls naive --batch 2 --heads 6 --kv-heads 2,6 --seq 1,40 --seq-kv 77 --head-dim 63,64 --layout "
      "bshd,bhsd "
      "--dtypes f16,bf16,f32,tf32 --pass fwd+bwd");
  EXPECT_EQ(rows.size(), 64U);
}

TEST_F(LargeCases, NaiveRunsTheOptionsOfModelsOnShortAndLongRows) {
  const nlohmann::json rows = expect_all_ok(
      "--impls naive --batch 2 --heads 4 --kv-heads 2 --seq 130 --seq-kv 200,9000 --causal true --dtypes "
      "bf16,f32 "
      "--pass fwd,fwd+bwd --v-head-dim 96 --softcap 0,30 --sinks both --chunk 0,4500");
  EXPECT_EQ(rows.size(), 48U);
}

TEST_F(LargeCases, BreakdownTimesTheBaselinesThreeStages) {
  const nlohmann::json rows = expect_all_ok("--impls naive --sizes small --breakdown");
  EXPECT_EQ(rows.at(0).at("stages").size(), 3U);
}

TEST_F(LargeCases, CudnnRunsMasksGroupsDecodeAndGradients) {
  if (!std::filesystem::exists(module_path("attnbench_cudnn"))) GTEST_SKIP() << "built without cuDNN";
  const std::string shape = "--impls cudnn --batch 2 --heads 4 --kv-heads 2 --seq-kv 384 --causal true ";
  expect_all_ok(shape + "--seq 1,200 --window 0,50");
  expect_all_ok(shape + "--seq 256 --causal-align top-left --pass fwd+bwd --deterministic false,true");
  for (const char* option : {"--head-dim 192 --v-head-dim 128", "--softcap 30 --window 0,50", "--sinks"})
    expect_all_ok(shape + "--seq 384 --dtypes bf16 --pass fwd+bwd " + option);
}

}  // namespace
}  // namespace attnbench
