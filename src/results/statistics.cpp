#include "results/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace attnbench {
namespace {

constexpr double kNormalQuantile975 = 1.959964;

std::vector<double> sorted_copy(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return sorted;
}

}  // namespace

double quantile(std::span<const double> sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const std::size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], position - static_cast<double>(below));
}

double median(std::span<const double> values) {
  return quantile(sorted_copy(values), 0.5);
}

double geometric_mean(std::span<const double> values) {
  double log_sum = 0;
  for (const double value : values) log_sum += std::log(value);
  return std::exp(log_sum / static_cast<double>(values.size()));
}

Summary summarize(std::span<const double> values) {
  const std::vector<double> sorted = sorted_copy(values);
  return {.median = quantile(sorted, 0.5),
          .p10 = quantile(sorted, 0.1),
          .p90 = quantile(sorted, 0.9),
          .min = sorted.front(),
          .mean = std::accumulate(sorted.begin(), sorted.end(), 0.0) / static_cast<double>(sorted.size()),
          .has_band = sorted.size() >= kMinSamplesForBand};
}

std::optional<Interval> Estimate::interval95() const {
  if (!log_error) return std::nullopt;
  const double factor = std::exp(kNormalQuantile975 * *log_error);
  return Interval{value / factor, value * factor};
}

Estimate estimate_median(std::span<const double> values) {
  const std::vector<double> sorted = sorted_copy(values);
  Estimate estimate{.value = quantile(sorted, 0.5)};
  if (sorted.size() < kMinSamplesForBand) return estimate;

  // The number of values below the true median is binomial. So the values of this rank from either end
  // lie about `deviations` standard errors from it.
  const auto count = static_cast<double>(sorted.size());
  const double rank = std::round((count + 1) / 2 - std::sqrt(count));
  const double deviations = (count + 1 - 2 * rank) / std::sqrt(count);
  const auto offset = static_cast<std::size_t>(rank) - 1;
  estimate.log_error = std::log(sorted[sorted.size() - 1 - offset] / sorted[offset]) / (2 * deviations);
  return estimate;
}

Estimate divide(const Estimate& numerator, const Estimate& denominator) {
  Estimate ratio{.value = numerator.value / denominator.value};
  if (numerator.log_error && denominator.log_error) {
    ratio.log_error = std::hypot(*numerator.log_error, *denominator.log_error);
  }
  return ratio;
}

}  // namespace attnbench
