#include "results/ratio.hpp"

#include <algorithm>
#include <functional>

namespace attnbench {
namespace {

bool share_rounds(const Timed& a, const Timed& b) {
  return &a == &b || (a.interleaved && b.interleaved && a.samples_ms.size() == b.samples_ms.size());
}

std::vector<double> round_ratios(const Timed& numerator, const Timed& denominator) {
  std::vector<double> ratios(numerator.samples_ms.size());
  std::ranges::transform(numerator.samples_ms, denominator.samples_ms, ratios.begin(), std::divides{});
  return ratios;
}

}  // namespace

Summary summarize_ratio(const Timed& numerator, const Timed& denominator) {
  if (share_rounds(numerator, denominator)) return summarize(round_ratios(numerator, denominator));
  const Summary top = summarize(numerator.samples_ms);
  const Summary bottom = summarize(denominator.samples_ms);
  return {.median = top.median / bottom.median,
          .p10 = top.p10 / bottom.p90,
          .p90 = top.p90 / bottom.p10,
          .has_band = top.has_band && bottom.has_band};
}

Estimate estimate_ratio(const Timed& numerator, const Timed& denominator) {
  if (share_rounds(numerator, denominator)) return estimate_median(round_ratios(numerator, denominator));
  return divide(estimate_median(numerator.samples_ms), estimate_median(denominator.samples_ms));
}

}  // namespace attnbench
