// The whole program on a GPU, with kernels that misbehave.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <map>

#include "gpu_test.hpp"

namespace attnbench {
namespace {

using nlohmann::json;
using testing::HasSubstr;

using Harness = UnsanitizedGpuTest;
using HarnessAlone = LoneGpuTest;

// Loads the misbehaving plug-in once under each name, which tells it what to do.
std::string misbehaving(const std::vector<std::string>& names) {
  const std::string path = install_root() / "libexec/libattnbench_test_misbehaving.so";
  std::string flags;
  for (const std::string& name : names) flags += fmt::format(" --plugin '{}={}'", name, path);
  return fmt::format("{} --impls naive,{}", flags, fmt::join(names, ","));
}

// The rows by implementation. The baseline beside the bad ones must be timed.
std::map<std::string, json> run_misbehaving(const std::vector<std::string>& names, const std::string& flags,
                                            const std::string& shape = "--seq 256 --heads 2") {
  const ProgramResult result =
      run_attnbench("run --samples 5 --format json " + shape + " " + flags + misbehaving(names));
  EXPECT_EQ(result.exit_code, 1);
  std::map<std::string, json> rows;
  for (const json& row : result.rows()) {
    EXPECT_EQ(row.contains("ms"), row["status"] == "ok") << row;
    rows[row["impl"]] = row;
  }
  EXPECT_EQ(rows["naive"]["status"], "ok") << rows["naive"];
  return rows;
}

TEST_F(HarnessAlone, ABadKernelCostsOnlyItsOwnRow) {
  const std::vector<std::string> wrong = {"nothing",     "nan",      "drifts",        "stale",
                                          "side-stream", "overruns", "clobbers-input"};
  std::vector<std::string> names = {"faults", "bad-launch", "syncs", "correct"};
  names.insert(names.end(), wrong.begin(), wrong.end());
  auto rows = run_misbehaving(names, "");
  for (const std::string& name : wrong) EXPECT_EQ(rows[name]["status"], "wrong") << rows[name];
  EXPECT_EQ(rows["bad-launch"]["status"], "crashed");
  EXPECT_EQ(rows["faults"]["status"], "crashed");
  EXPECT_THAT(rows["faults"].dump(), HasSubstr("illegal"));
  EXPECT_EQ(rows["syncs"]["gated"], false) << rows["syncs"];
  EXPECT_EQ(rows["correct"]["gated"], true) << rows["correct"];
}

TEST_F(Harness, AKernelThatIgnoresTheScaleIsWrong) {
  auto rows = run_misbehaving({"ignores-scale", "correct"}, "--scale 0.11 --dtypes bf16 --pass fwd+bwd");
  EXPECT_EQ(rows["ignores-scale"]["status"], "wrong") << rows["ignores-scale"];
  EXPECT_EQ(rows["correct"]["status"], "ok") << rows["correct"];
}

// Every name but the first must be wrong.
void expect_caught(const std::vector<std::string>& names, const std::string& shape,
                   const std::string& flags = "") {
  auto rows = run_misbehaving(names, flags, shape);
  for (const std::string& name : names)
    EXPECT_EQ(rows[name]["status"], name == names[0] ? "ok" : "wrong") << rows[name];
}

TEST_F(HarnessAlone, ARememberedAnswerGetsNoTime) {
  expect_caught({"correct", "remembers"}, "--seq 8192 --heads 16 --head-dim 128");
}

TEST_F(Harness, OneZeroedHeadIsFoundAmongAThousand) {
  expect_caught({"correct", "zeroes-o-613", "zeroes-dq-77", "zeroes-dk-500", "zeroes-dv-941"},
                "--batch 32 --heads 32 --seq 64 --dtypes bf16 --causal true --pass fwd+bwd");
}

TEST_F(Harness, LargeScoresBindAllButApproximateKernels) {
  expect_caught({"rounds-to-e4m3", "no-maximum", "maximum-from-zero"}, "--seq 64 --heads 2 --dtypes bf16",
                "--tolerance rounds-to-e4m3=0.06");
}

TEST_F(Harness, AnotherGeneratorIsHeldToTheRate) {
  expect_caught({"own-dropout", "drops-all", "drops-nothing", "drops-double"},
                "--seq 4096 --heads 4 --dtypes bf16 --causal true --dropout 0.1 --pass fwd+bwd");
}

TEST_F(Harness, FusedPassesOnEveryKindOfInputsAndNaiveFailsNoRun) {
  const ProgramResult result = run_attnbench(
      "run --impls naive,fused --inputs sharp,first-key,rising,offset --dtypes f16,bf16,f32,tf32 --heads 8 "
      "--kv-heads 4 --seq 1100 --causal true --pass fwd+bwd --samples 1 --warmup 0 --format json");
  EXPECT_EQ(result.exit_code, 0);
  const json rows = result.rows();
  EXPECT_EQ(rows.size(), 32);
  for (const json& row : rows) {
    if (row["impl"] == "naive" && row["status"] == "unsupported") {
      EXPECT_THAT(row["reason"].get<std::string>(), HasSubstr("stores the scores"));
    } else {
      EXPECT_EQ(row["status"], "ok") << row;
    }
  }
}

TEST_F(HarnessAlone, AHungKernelTimesOutAndTheOthersAreMeasured) {
  auto rows = run_misbehaving({"hangs", "correct"}, "--timeout 3");
  EXPECT_EQ(rows["hangs"]["status"], "timeout");
  EXPECT_EQ(rows["correct"]["status"], "ok");
}

TEST_F(Harness, CheckFindsOneDroppedKey) {
  const ProgramResult result =
      run_attnbench("check --seq 16385 --heads 1 --dtypes bf16 --format json" + misbehaving({"drops-key"}));
  EXPECT_EQ(result.exit_code, 1);
  for (const json& row : result.rows())
    EXPECT_EQ(row["status"], row["impl"] == "naive" ? "ok" : "wrong") << row;
}

// The small case before the OOM and the one after it differ in the flush, since equal cases would run once.
TEST_F(HarnessAlone, AnOomLeavesLaterCasesAlone) {
  const ProgramResult result =
      run_attnbench("run --heads 32 --seq 128,65536 --flush-mib auto,0 --samples 1 --warmup 0 --format json");
  ASSERT_EQ(result.exit_code, 0);
  std::map<std::string, std::vector<json>> peaks;
  for (const json& row : result.rows()) {
    const bool too_large = row["impl"] == "naive" && row["case"]["seq"] == 65536;
    ASSERT_EQ(row["status"], too_large ? "oom" : "ok") << row;
    if (too_large) {
      EXPECT_GT(row["needed_bytes"], row["free_bytes"]);
    }
    if (row["case"]["seq"] == 128) peaks[row["impl"]].push_back(row["peak_bytes"]);
  }
  for (const char* impl : {"naive", "fused"}) EXPECT_EQ(peaks[impl].at(0), peaks[impl].at(1)) << impl;
}

TEST_F(HarnessAlone, DoctorMeasuresTheCard) {
  const ProgramResult result = run_attnbench("doctor --format json");
  const json diagnosis = json::parse(result.out);
  EXPECT_EQ(result.exit_code, diagnosis["problems"].empty() ? 0 : 1);
  EXPECT_EQ(diagnosis["environment"]["device"], gpu().properties().name);
  EXPECT_GT(diagnosis["environment"]["ceilings"]["gemm_tflops"]["f16"], 0);
  if (gpu().properties().major == 9) {
    const json& rates = diagnosis["environment"]["ceilings"]["gemm_tflops"];
    EXPECT_GT(rates["e4m3"], rates["f16"]);
  }
  EXPECT_GT(diagnosis["environment"]["ceilings"]["copy_gbps"], 0);
  EXPECT_GT(diagnosis["timer_floor_us"]["gated"]["median"], 0);
  EXPECT_GT(diagnosis["noise"]["ratio"]["median"], 0);
}

}  // namespace
}  // namespace attnbench
