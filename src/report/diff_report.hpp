#pragma once

#include <string>

#include "report/format.hpp"
#include "results/diff.hpp"

namespace attnbench {

// In the formats table, md, json and junit.
std::string render_diff(const Diff& diff, Format format, const Terminal& terminal);

// "FAIL: 2 slower, 1 missing" or "PASS".
std::string diff_headline(const Diff& diff);

}  // namespace attnbench
