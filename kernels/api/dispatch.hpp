// From a call's arguments to a problem, and from that to a kernel family's plan.
#pragma once

#include <string>
#include <vector>

#include "plan/card.hpp"
#include "plan/plan.hpp"

namespace attnbench::kernels {

// Checks the sizes and options. Every size then fits an int.
Problem read_problem(const attnbench_params* params);

// Checks the pointers and strides that `pass` uses.
void check_tensors(const Problem& problem, Pass pass);

// Throws Unsupported for what only the forward pass has.
void check_has_backward(const Problem& problem);

// What `attnbench_params.variant` may be.
const std::vector<std::string>& variant_names();

// Throws Unsupported if nothing covers the problem on this card. Needs no GPU until the plan is launched.
Plan make_plan(Problem problem, Pass pass, const Card& card);

}  // namespace attnbench::kernels
