// Summaries of samples. Every function needs at least one value.
#pragma once

#include <cstddef>
#include <span>

namespace attnbench {

// Fewer samples than this give a median but no band and no interval.
inline constexpr std::size_t kMinSamplesForBand = 5;

struct Summary {
  double median = 0;
  double p10 = 0;
  double p90 = 0;
  double min = 0;
  double mean = 0;
  bool has_band = false;  // whether there were enough values for p10 and p90 to be shown
};

// Interpolates linearly between the two nearest of `sorted`; `fraction` is 0 to 1.
double quantile(std::span<const double> sorted, double fraction);

double median(std::span<const double> values);
double geometric_mean(std::span<const double> values);
Summary summarize(std::span<const double> values);

}  // namespace attnbench
