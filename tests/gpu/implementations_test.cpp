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

bool is_hopper() {
  int major = 0;
  cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0),
              "reading the card's kind");
  return major == 9;
}

// What the manual says that the fused kernels take.
bool fits_fused(const Case& c, bool on_hopper) {
  const int64_t step = is_quantised(c) ? 16 : 8;
  if (c.head_dim % step != 0 || c.value_dim() % step != 0) return false;
  const bool is_latent =
      on_hopper && c.mla && c.head_dim == 576 && c.value_dim() == 512 && element_bytes(c.dtype) == 2;
  if (std::max(c.head_dim, c.value_dim()) > 256 && !is_latent) return false;
  if (!is_quantised(c)) return true;
  return on_hopper && !has_backward(c) && !has_dropout(c) && c.mask == Label::kNone &&
         c.block_mask == Label::kNone;
}

TEST_P(Implementations, PassTheEdgeCasesAndRandomShapes) {
  const nlohmann::json rows = checked_rows("--impls naive,fused,fused:sm80 --random 100 " + GetParam());
  EXPECT_GT(rows.size(), 150U);
  for (const nlohmann::json& row : rows) {
    const Case c = case_from_json(row["case"]);
    const bool may_decline = row["impl"] == "naive" ? is_quantised(c) && has_backward(c)
                                                    : !fits_fused(c, row["impl"] == "fused" && is_hopper());
    const bool excused = row["known_limit"] == true || row["status"] == "oom";
    EXPECT_TRUE(row["status"] == "ok" || excused || (may_decline && row["status"] == "unsupported")) << row;
  }
}

// In two halves, which run side by side.
INSTANTIATE_TEST_SUITE_P(, Implementations, testing::Values("--causal true", "--causal false"));

class EveryKernel : public UnsanitizedGpuTest, public testing::WithParamInterface<size_t> {};

TEST_P(EveryKernel, PassesItsSweep) {
  const KernelSweep sweep = kernel_sweeps().at(GetParam());
  if (sweep.needs_hopper() && !is_hopper()) return;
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

class EveryServingKernel : public EveryKernel {};

TEST_P(EveryServingKernel, PassesItsSweep) {
  const ServingSweep sweep = serving_sweeps().at(GetParam());
  if (sweep.variant != "sm80" && !is_hopper()) GTEST_SKIP() << "needs sm_90";
  std::vector<std::string_view> dtypes;
  for (const Dtype dtype : sweep.dtypes) dtypes.push_back(info_of(dtype).name);
  const nlohmann::json rows = expect_all_ok(fmt::format(
      "--impls fused{}{} --requests {} --head-dim {} --dtypes {} --heads {} --kv-heads {} "
      "--page-size {} --softcap {} --mla={} {} {}",
      sweep.variant.empty() ? "" : ":", sweep.variant, ServingSweep::kRequests,
      fmt::join(sweep.head_dims, ","), fmt::join(dtypes, ","), sweep.heads, sweep.kv_heads,
      fmt::join(sweep.page_sizes, ","), sweep.softcap, sweep.mla, sweep.quantised_kv ? "--kv-dtype e4m3" : "",
      sweep.v_head_dim != 0 ? fmt::format("--v-head-dim {}", sweep.v_head_dim) : ""));
  EXPECT_EQ(rows.size(), dtypes.size() * sweep.head_dims.size() * sweep.page_sizes.size());
}

INSTANTIATE_TEST_SUITE_P(, EveryServingKernel, testing::Range(size_t{0}, serving_sweeps().size()));

TEST_F(LargeCases, TheFp8ServingKernelKeepsLongSums) {
  if (!is_hopper()) GTEST_SKIP() << "needs sm_90";
  for (const std::string edge : {"fp8-long-sum", "fp8-first-key"}) {
    const nlohmann::json rows = checked_rows("--impls fused:fp8-serving --edge " + edge);
    EXPECT_FALSE(rows.empty());
    for (const nlohmann::json& row : rows) EXPECT_EQ(row["status"], "ok") << row;
  }
}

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

constexpr std::string_view kServing =
    " --heads 8 --kv-heads 2 --dtypes bf16 --requests q150_3q1s777_q70s333_q4s3001 ";

TEST_F(LargeCases, NaivePadsRequestsInBothPasses) {
  const nlohmann::json rows = expect_all_ok(fmt::format(
      "--impls naive {} --pass fwd+bwd --causal-align bottom-right,top-left --window 0,100 --chunk 0,120",
      kServing));
  EXPECT_EQ(rows.size(), 8U);
}

TEST_F(LargeCases, PagesAndMlaRunInEveryBuiltInImplementation) {
  const nlohmann::json rows = expect_all_ok(fmt::format(
      "--impls naive,fused,fused:sm80 {} --page-size 0,1,48 --head-dim 192 --v-head-dim 128 --mla both",
      kServing));
  EXPECT_EQ(rows.size(), 18U);
}

TEST_F(LargeCases, MlaDecodesAtItsOwnSize) {
  expect_all_ok(
      fmt::format("--impls naive{} --requests 3q1s2500_q4s130 --heads 16 --kv-heads 1 --head-dim 576 "
                  "--v-head-dim 512 --mla true --dtypes bf16 --page-size 0,64",
                  is_hopper() ? ",fused" : ""));
}

TEST_F(LargeCases, NaiveDequantisesFp8) {
  for (const std::string& flags :
       {fmt::format("{} --kv-dtype fp8 --page-size 0,16", kServing),
        std::string("--batch 2 --heads 8 --kv-heads 2 --seq 300 --dtypes fp8 --causal both")}) {
    for (const nlohmann::json& row :
         expect_all_ok((is_hopper() ? "--impls naive,fused " : "--impls naive ") + flags)) {
      EXPECT_GT(row["unquantised_error"], row["rel_error"]) << row;
      EXPECT_EQ(row.value("variant", "").find("dequantised") != std::string::npos, row["impl"] == "naive")
          << row;
    }
  }
}

TEST_F(LargeCases, BreakdownTimesTheBaselinesThreeStages) {
  const nlohmann::json rows = expect_all_ok("--impls naive --sizes small --breakdown");
  EXPECT_EQ(rows.at(0).at("stages").size(), 3U);
}

// cuDNN compiles for seconds a case, so each test has few, and they run side by side.
class Cudnn : public UnsanitizedGpuTest {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(module_path("attnbench_cudnn"))) GTEST_SKIP() << "built without cuDNN";
    UnsanitizedGpuTest::SetUp();
  }

  static std::string flags(const char* own) {
    return fmt::format("--impls cudnn --heads 4 --kv-heads 2 {}", own);
  }
};

TEST_F(Cudnn, RunsMasksGroupsAndDecode) {
  expect_all_ok(flags("--batch 2 --seq 1,200 --seq-kv 384 --causal true --window 0,50"));
}

TEST_F(Cudnn, RunsGradients) {
  expect_all_ok(
      flags("--batch 2 --seq 256 --seq-kv 384 --causal true --causal-align top-left --pass fwd+bwd "
            "--deterministic false,true"));
}

TEST_F(Cudnn, RunsTheOptionsOfModels) {
  const std::string shape = flags("--batch 2 --seq 384 --causal true --dtypes bf16 --pass fwd+bwd ");
  for (const char* option : {"--head-dim 192 --v-head-dim 128", "--softcap 30 --window 0,50", "--sinks"})
    expect_all_ok(shape + option);
}

TEST_F(Cudnn, RunsRequests) {
  expect_all_ok(flags("--head-dim 128 --dtypes bf16 --requests 4q1s512,q256_2q1s1k_q128s384"));
}

// The shorter requests end with a page but within a tile, and the entries after theirs name a page of NaN.
TEST_F(Cudnn, RunsWholePages) {
  expect_all_ok(
      flags("--head-dim 128 --dtypes bf16 --page-size 16 "
            "--requests q1s512_3q1s80,q272_2q1s1k_q128s400"));
}

TEST_F(Cudnn, RunsFp8AndIsKeptFromTheSizeAtWhichItFaults) {
  if (!is_hopper()) GTEST_SKIP() << "needs sm_90";
  const nlohmann::json rows =
      checked_rows(flags("--dtypes fp8 --batch 2 --seq 512 --causal true --head-dim 128,256"));
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0]["status"], "ok");
  EXPECT_EQ(rows[1]["status"], "unsupported");
}

}  // namespace
}  // namespace attnbench
