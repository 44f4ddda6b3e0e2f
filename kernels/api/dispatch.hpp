// The choice of a kernel family.
#pragma once

#include <string>
#include <vector>

#include "api/card.hpp"
#include "api/problem.hpp"

namespace attnbench::kernels {

// What `attnbench_params.variant` may be.
const std::vector<std::string>& variant_names();

// Throws Unsupported if nothing covers the problem on this card. Needs no GPU until the plan is launched.
Plan make_plan(Problem problem, Pass pass, const Card& card);

}  // namespace attnbench::kernels
