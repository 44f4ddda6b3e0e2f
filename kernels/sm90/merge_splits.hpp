#pragma once

#include "api/problem.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels::sm90 {

// Combines the splits' results into O and the log-sum-exp, in a fixed order.
void merge_splits(const Problem& problem, SplitResults partial, int splits, cudaStream_t stream);

}  // namespace attnbench::kernels::sm90
