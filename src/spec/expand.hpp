#pragma once

#include <vector>

#include "spec/case.hpp"
#include "spec/settings.hpp"
#include "spec/spec.hpp"

namespace attnbench {

// The product of the axes: valid, resolved and distinct cases, with the shapes varying fastest.
// Throws InputError when that leaves no case, an invalid one, or more than kMostCases.
std::vector<PlannedCase> expand(const Spec& spec, const Settings& settings);

}  // namespace attnbench
