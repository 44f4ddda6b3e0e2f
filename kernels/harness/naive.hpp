// The stages of the materialised baseline that are not GEMMs. Every call only enqueues.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "problem/stored_rows.hpp"

namespace attnbench::kernels {

// The scores are a seq x seq_kv matrix for each head, one after another. With packed sequences, matrix
// (b * sequences + s) * heads + h is head h of sequence s, padded to the longest. They have O's dtype. Rows
// are `row_stride` elements apart, a multiple of 16 bytes; their padding may hold anything on entry, and
// holds zeros afterwards.

// Turns scaled scores into probabilities. Hidden keys, and rows that see no key, become zero. Under dropout,
// `dropped` receives what is left, scaled up. Each of the three may be the memory of the one before it.
cudaError_t masked_softmax(const Problem& problem, int64_t row_stride, const void* scores,
                           void* probabilities, void* dropped, cudaStream_t stream);

// Turns dP into dS = P * (dP - rowsum(P * dP)) in place, after applying the dropout to dP. Only a softcap
// reads `scores`, for its slope. With sinks it also writes their gradient, by way of a number a row in
// `sink_terms`.
cudaError_t softmax_gradient(const Problem& problem, int64_t row_stride, const void* scores,
                             const void* probabilities, void* gradient, float* sink_terms,
                             cudaStream_t stream);

// Sums per-query-head gradients, dense [batch, kv_heads * group, tokens, head_dim], into `out`, which has
// kv_heads heads.
cudaError_t sum_head_groups(const void* per_head, const TensorView& out, int64_t group, cudaStream_t stream);

// Entry s of `padded` gets the real values of sequence s, followed by zeros. It has the source's dtype, or 16
// bits where that is e4m3.
cudaError_t gather_sequences(const StoredRows& source, const TensorView& padded, cudaStream_t stream);

// Sequence s of `packed`'s entry b gets the start of entry b * sequences + s of `padded`.
cudaError_t unpad_sequences(const TensorView& packed, const TensorView& padded, const int32_t* starts,
                            cudaStream_t stream);

}  // namespace attnbench::kernels
