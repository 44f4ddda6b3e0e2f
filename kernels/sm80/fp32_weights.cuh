// Passes a warp's accumulators to another warp through shared memory, in fp32.
#pragma once

#include "geometry/fragment.hpp"
#include "sm80/tile.cuh"

namespace attnbench::kernels::sm80 {

struct Fp32Weights {
  template <int kTiles, int kCount, typename Weights>
  static __device__ __forceinline__ void hand_over(const float (&weights)[kTiles][kCount], Weights& to,
                                                   int first_row, int lane) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        *reinterpret_cast<float2*>(to.bytes + pair_offset<Weights>(first_row + kWarpRows * tile, i, lane)) = {
            weights[tile][i], weights[tile][i + 1]};
      }
    }
  }

  template <int kTiles, int kCount, typename Weights>
  static __device__ __forceinline__ void scale_by_handed(float (&weights)[kTiles][kCount],
                                                         const Weights& from, int first_row, int lane) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const float2 pair = *reinterpret_cast<const float2*>(
            from.bytes + pair_offset<Weights>(first_row + kWarpRows * tile, i, lane));
        weights[tile][i] *= pair.x;
        weights[tile][i + 1] *= pair.y;
      }
    }
  }

 private:
  template <typename Weights>
  static __device__ __forceinline__ int pair_offset(int first_row, int i, int lane) {
    return Weights::offset(first_row + 8 * fragment_half(i), lane / 4, i / 4 * 2, lane / 2 % 2) +
           lane % 2 * 8;
  }
};

}  // namespace attnbench::kernels::sm80
