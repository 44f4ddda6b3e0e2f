#include <gtest/gtest.h>

#include "results/diff.hpp"
#include "results/sample_results.hpp"

namespace attnbench {
namespace {

Verdict verdict_of(double ratio, std::optional<double> log_error, double old_ms = 1) {
  return judge_time({ratio, log_error}, old_ms * ratio, {});
}

TEST(Verdict, ASlowdownMustPassBothLimitsAndTheNoise) {
  EXPECT_EQ(verdict_of(1.031, 0.001), Verdict::kSlower);
  EXPECT_EQ(verdict_of(1.03, 0.001), Verdict::kSame);
  EXPECT_EQ(verdict_of(1.1, 0.001, 0.009), Verdict::kSame);
  EXPECT_EQ(verdict_of(1.1, 0.001, 0.011), Verdict::kSlower);
  EXPECT_EQ(verdict_of(1.1, 0.1), Verdict::kUnclear);
}

TEST(Verdict, IsUnclearOnlyIfARegressionMayHideInTheNoise) {
  EXPECT_EQ(verdict_of(1.02, 0.05), Verdict::kUnclear);
  EXPECT_EQ(verdict_of(1.005, 0.005), Verdict::kSame);
  EXPECT_EQ(verdict_of(1, 0.5), Verdict::kSame);
  EXPECT_EQ(verdict_of(1.5, std::nullopt), Verdict::kUnclear);
  EXPECT_EQ(verdict_of(1.01, std::nullopt), Verdict::kSame);
}

TEST(Verdict, ASpeedUpMustBeClearToo) {
  EXPECT_EQ(verdict_of(0.8, 0.01), Verdict::kFaster);
  EXPECT_EQ(verdict_of(0.8, 0.5), Verdict::kSame);
  EXPECT_EQ(verdict_of(0.73, std::nullopt), Verdict::kUnclear);
  EXPECT_EQ(verdict_of(0.99, std::nullopt), Verdict::kSame);
}

ResultFile simulated_run(std::mt19937& random, double slowdown) {
  std::vector<Row> rows;
  for (int i = 1; i <= 200; ++i) {
    rows.push_back(
        timed_row(case_of_length(i), "fused", noisy_samples(random, 0.1 * i * slowdown, 0.01, 30)));
  }
  return file_of(std::move(rows));
}

TEST(Gate, PassesNoiseAndCatchesFivePercent) {
  std::mt19937 random(2);
  const ResultFile old_file = simulated_run(random, 1);
  const ResultFile same = simulated_run(random, 1);
  const ResultFile slower = simulated_run(random, 1.05);
  EXPECT_EQ(diff_results(old_file, same, {.strict = true}).failed_count(), 0);
  const Diff diff = diff_results(old_file, slower, {});
  EXPECT_EQ(diff.failed_count(), 200);
  EXPECT_NEAR(diff.mean_change().value(), 1.05, 0.002);
}

}  // namespace
}  // namespace attnbench
