// The kernel that runs before a `prepared` variant.
#pragma once

#include <cuda_runtime_api.h>

#include "problem/problem.hpp"

namespace attnbench::kernels::fp8 {

// Makes V a dense [batch, kv_heads, channels, keys], with its keys in the order of key_at.
// `padded_keys` is a multiple of kKeyGroup. Keys that do not exist, or lie outside their bounds, become
// zeros.
void transpose_values(const Problem& problem, int padded_keys, void* to, cudaStream_t stream);

}  // namespace attnbench::kernels::fp8
