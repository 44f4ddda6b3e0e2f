// The element-wise steps of the backward pass: S to P, and dP to dS.
#pragma once

#include "common/element.cuh"
#include "geometry/fragment.hpp"
#include "ptx/math.cuh"

namespace attnbench::kernels {

// A number a query, when queries are the accumulator's rows.
struct ByRow {
  float value[2];

  __device__ __forceinline__ float operator()(int i) const { return value[fragment_half(i)]; }
};

// The same when they are its columns. `values` is in shared memory.
struct ByColumn {
  const float* values;
  int lane;

  __device__ __forceinline__ float operator()(int i) const {
    const float2 pair = *reinterpret_cast<const float2*>(values + fragment_column(lane, i - i % 2));
    return i % 2 == 0 ? pair.x : pair.y;
  }
};

template <int kCount, typename Statistic>
__device__ __forceinline__ void scores_to_probabilities(float (&scores)[kCount], float scale_log2,
                                                        Statistic lse_log2) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] = ptx::exp2(fmaf(scores[i], scale_log2, -lse_log2(i)));
}

// Leaves out the scale, which is applied once to dQ and dK.
template <int kCount, typename Statistic>
__device__ __forceinline__ void dp_to_ds(float (&dp)[kCount], const float (&p)[kCount], Statistic delta) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) dp[i] = p[i] * (dp[i] - delta(i));
}

// The same under dropout, which also leaves in `p` what is kept of it, not yet scaled up.
template <int kCount, typename Statistic>
__device__ __forceinline__ void dp_to_ds(float (&dp)[kCount], float (&p)[kCount], Statistic delta,
                                         ElementBits<kCount> kept, float boost) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    dp[i] = p[i] * fmaf(kept[i] ? dp[i] : 0.F, boost, -delta(i));
    p[i] = kept[i] ? p[i] : 0.F;
  }
}

}  // namespace attnbench::kernels
