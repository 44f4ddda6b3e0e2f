// Sums over the threads of a few warps.
#pragma once

#include "common/element.cuh"
#include "geometry/basics.hpp"
#include "ptx/sync.cuh"

namespace attnbench::kernels::serving {

template <int kCount, int kWarps>
using SumSpace = unsigned[kCount][kWarps];

// Each call needs shared memory of its own, which is free again once the warps have made another.
template <int kMostWarps, bool kWholeCta>
class WarpSums {
 public:
  __device__ __forceinline__ WarpSums(int thread, int warps)
      : warp_(thread / kWarpThreads), lane_(thread % kWarpThreads), warps_(warps) {}

  __device__ __forceinline__ void meet() const {
    if constexpr (kWholeCta) {
      __syncthreads();
    } else if (warps_ == 1) {
      __syncwarp();  // after a barrier of one warp, racecheck would miss that warp at later barriers
    } else {
      ptx::named_sync(kBarrier, warps_ * kWarpThreads);
    }
  }

  // Replaces each value by its sum, or by its maximum if it has a bit in kMaxima.
  template <unsigned kMaxima, int kCount>
  __device__ __forceinline__ void reduce(unsigned (&values)[kCount],
                                         SumSpace<kCount, kMostWarps>& space) const {
    const auto reduce_lanes = [&] {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        values[i] = (kMaxima >> i & 1) != 0 ? __reduce_max_sync(kAllLanes, values[i])
                                            : __reduce_add_sync(kAllLanes, values[i]);
      }
    };
    reduce_lanes();
    if (warps_ == 1) return;
    exchange(values, space);
    reduce_lanes();
  }

  // Replaces each value by `totals` plus the sum over the earlier threads, and adds all of them to `totals`.
  template <int kCount>
  __device__ __forceinline__ void scan(unsigned (&values)[kCount], unsigned (&totals)[kCount],
                                       SumSpace<kCount, kMostWarps>& space) const {
    unsigned sums[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = values[i];
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const unsigned below = __shfl_up_sync(kAllLanes, sums[i], distance);
        sums[i] += below & ((distance - 1 - lane_) >> 31);  // five predicates would make a kernel spill
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = totals[i] + sums[i] - values[i];
    exchange(sums, space);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] += __reduce_add_sync(kAllLanes, lane_ < warp_ ? sums[i] : 0);
      totals[i] += __reduce_add_sync(kAllLanes, sums[i]);
    }
  }

 private:
  static constexpr int kBarrier = 4;

  // Lane w gets the values of warp w's last lane, or zeros.
  template <int kCount>
  __device__ __forceinline__ void exchange(unsigned (&values)[kCount],
                                           SumSpace<kCount, kMostWarps>& space) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (lane_ == kWarpThreads - 1) space[i][warp_] = values[i];
    }
    meet();
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = lane_ < warps_ ? space[i][lane_] : 0;
  }

  int warp_;
  int lane_;
  int warps_;
};

}  // namespace attnbench::kernels::serving
