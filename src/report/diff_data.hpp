// A diff for programs to read.
#pragma once

#include <string>

#include "results/diff.hpp"

namespace attnbench {

std::string diff_json(const Diff& diff);

// A test case for each row, and a failing one if the new file is incomplete.
std::string diff_junit(const Diff& diff);

}  // namespace attnbench
