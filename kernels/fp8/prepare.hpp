// The small kernels that run before attention in FP8.
#pragma once

#include <cuda_runtime_api.h>

#include "problem/problem.hpp"

namespace attnbench::kernels::fp8 {

// FP8 tensor cores sum only along a row in memory, so P V needs V as dense [batch, kv_heads, channels, keys].
// `padded_keys` is a multiple of kKeyGroup. Keys that do not exist, or lie outside their bounds, become
// zeros.
void transpose_values(const Problem& problem, int padded_keys, void* to, cudaStream_t stream);

// Copies an e4m3 tensor to one in bf16, which holds every value exactly.
void widen(const TensorView& from, const attnbench_tensor& to, cudaStream_t stream);

}  // namespace attnbench::kernels::fp8
