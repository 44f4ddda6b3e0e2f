// Ratios between two rows of one case in one run. With the baseline on top, that is the speed-up.
#pragma once

#include "results/row.hpp"
#include "results/statistics.hpp"

namespace attnbench {

// Summarises the per-round ratios. Rows that did not share rounds give the ratio of their medians, in the
// band that their own p10 and p90 allow.
Summary summarize_ratio(const Timed& numerator, const Timed& denominator);

// The same median, with its standard error.
Estimate estimate_ratio(const Timed& numerator, const Timed& denominator);

}  // namespace attnbench
