#pragma once

#include <vector>

#include "cli/command.hpp"
#include "spec/filter.hpp"

namespace attnbench {

// The flags that slice stored results: every axis, --sizes and --impls.
std::vector<Option> slicing_options();

// Throws InputError naming the flag.
Filter read_filter(const Arguments& arguments);

}  // namespace attnbench
