// Combines the splits of one row into O and the log-sum-exp, in a fixed order.
#pragma once

#include "common/forward_output.hpp"
#include "common/softmax.cuh"
#include "ptx/sync.cuh"

namespace attnbench::kernels {

// kCount is 1 or a multiple of 4.
template <int kCount>
__device__ __forceinline__ void load_past_l1(float (&to)[kCount], const float* from) {
  using Piece = std::conditional_t<kCount == 1, float, float4>;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const Piece piece = __ldcg(reinterpret_cast<const Piece*>(from + i));
    memcpy(&to[i], &piece, sizeof(piece));
  }
}

// A thread takes kColumns of the row, and has the loads of kBatch splits in flight together: its time is
// memory latency. It waits for the kernel that writes the splits.
template <typename T, int kBatch, int kColumns>
__device__ __forceinline__ void merge_splits_of_row(const ForwardOutput& out, RowId row, int64_t first_slot,
                                                    int splits, int column) {
  T* to = row_of<T>(out.o, row.batch, row.head, row.token) + column;
  const float2* states = reinterpret_cast<const float2*>(out.split_state) + first_slot;
  const float* values = out.split_o + first_slot * out.value_dim + column;
  ptx::wait_for_prerequisite();

  const bool sinks = out.sinks != nullptr;
  float reference = sinks ? out.sinks[row.head] * out.sink_to_score : -kInfinity;
  float sum = sinks ? 1.F : 0.F;
  float total[kColumns] = {};
  for (int first = 0; first < splits; first += kBatch) {
    float2 state[kBatch];
    float value[kBatch][kColumns] = {};
    float raised = reference;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool exists = first + i < splits;
      state[i] = exists ? __ldcg(states + first + i) : float2{-kInfinity, 0.F};
      if (exists) load_past_l1(value[i], values + (first + i) * out.value_dim);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) raised = fmaxf(raised, state[i].x);
    const float shift = raised == -kInfinity ? 0.F : raised;
    const float correction = ptx::exp2((reference - shift) * out.scale.log2);
    reference = raised;
    sum *= correction;
#pragma unroll
    for (float& element : total) element *= correction;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = ptx::exp2((state[i].x - shift) * out.scale.log2);
      sum += weight * state[i].y;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) total[j] += weight * value[i][j];
    }
  }
  Vector<T, kColumns> merged;
#pragma unroll
  for (int j = 0; j < kColumns; ++j) merged.element[j] = T(total[j] * normaliser(sum));
  *reinterpret_cast<Vector<T, kColumns>*>(to) = merged;
  if (out.lse != nullptr && column == 0) {
    out.lse[(row.batch * out.heads + row.head) * out.seq + row.token] =
        log_sum_exp(reference, sum, out.scale.log2);
  }
}

}  // namespace attnbench::kernels
