#pragma once

#include "api/card.hpp"
#include "api/problem.hpp"
#include "common/forward_output.hpp"

namespace attnbench::kernels {

// Combines the splits' results into O and the log-sum-exp, in a fixed order.
void merge_splits(const Problem& problem, const Card& card, const ForwardOutput& out, cudaStream_t stream);

}  // namespace attnbench::kernels
