// The words that every format of a diff shares.
#pragma once

#include <string>

#include "results/diff.hpp"

namespace attnbench {

// "slower", "no longer ok", or for a broken row its status.
std::string verdict_words(const RowPair& pair);

// "+1.2% to +2.0%", or "-" when the samples are too few.
std::string interval_words(const Estimate& change);

// What the verdict alone does not say: the reason for a status, growth in memory, another kernel. May be
// empty.
std::string comparison_details(const RowPair& pair);

inline constexpr std::string_view kIncompleteWords = "the new results are incomplete";

}  // namespace attnbench
