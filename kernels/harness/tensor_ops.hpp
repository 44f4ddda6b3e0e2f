// Filling and inspecting device tensors. Every pointer is device memory, and every call only enqueues.
// In e4m3 the values are the stored ones, without a scale.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "problem/problem.hpp"

namespace attnbench::kernels {

// mean + deviation * N(0, 1). A value depends on the seed and its logical index, never on the strides,
// and the gaps between rows are left alone.
cudaError_t fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation,
                        cudaStream_t stream);

// Channel c of the f32 tensor `source` replaces channel (first_channel + c) % head_dim. Its batch entries and
// tokens repeat. `head_map` has the source's head for each head; if it is null, that is head 0.
cudaError_t fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                          const int32_t* head_map, cudaStream_t stream);

// Sets every byte of batch entry b's tokens from used[b] on to 0xFF.
cudaError_t poison_tails(const TensorView& view, const int32_t* used, cudaStream_t stream);

// Copies `count` rows out of or into a dense [count, head_dim] array.
cudaError_t gather_rows(const TensorView& view, const RowId* rows, int64_t count, float* values,
                        cudaStream_t stream);
cudaError_t scatter_rows(const TensorView& view, const RowId* rows, int64_t count, const float* values,
                         cudaStream_t stream);

// The lowest dense [batch, heads, tokens, head_dim] index that holds a NaN or an infinity, else UINT64_MAX.
cudaError_t find_non_finite(const TensorView& view, uint64_t* index, cudaStream_t stream);

// For each row of a finite tensor, in dense order, the element that lies farthest from `centre`.
cudaError_t farthest_in_rows(const TensorView& view, float centre, float* values, cudaStream_t stream);

// For each channel, the sum of a * b and then that of its square, over the tokens of `group` neighbouring
// heads: dense [batch, heads / group, head_dim, 2]. The tensors have one shape, and one dtype of outputs.
cudaError_t sum_products(const TensorView& a, const TensorView& b, int64_t group, double* sums,
                         cudaStream_t stream);

// A digest of any byte range that depends on the bytes' order.
cudaError_t checksum(const void* data, size_t bytes, uint64_t* digest, cudaStream_t stream);

}  // namespace attnbench::kernels
