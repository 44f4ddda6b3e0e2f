#pragma once

#include "api/problem.hpp"
#include "common/forward_output.hpp"

namespace attnbench::kernels {

// Combines the splits' results into O and the log-sum-exp, in a fixed order. `early` launches it as a
// dependent of a kernel that calls launch_dependents.
void merge_splits(const Problem& problem, const ForwardOutput& out, bool early, cudaStream_t stream);

}  // namespace attnbench::kernels
