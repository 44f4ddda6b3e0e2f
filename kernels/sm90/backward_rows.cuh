// A backward consumer thread's two kept rows: what they see, and where their gradients go.
#pragma once

#include "common/masking.cuh"
#include "common/store_rows.cuh"
#include "sm90/backward_params.hpp"

namespace attnbench::kernels::sm90 {

struct KeptRows {
  const BackwardParams& params;
  const Tile& tile;
  int warp_row;  // within the tile
  int lane;

  __device__ __forceinline__ int token(int half) const {
    return tile.first_token + warp_row + fragment_row(lane, half);
  }
  __device__ __forceinline__ bool exists(int half) const {
    return Range{0, params.schedule.rows}.holds(token(half));
  }

  template <bool kPatterned, int kCount>
  __device__ __forceinline__ void mask(float (&scores)[kCount], int block) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      mask_row<kPatterned>(scores, half, params.pattern, token(half),
                           exists(half) ? tile.columns : Range{0, 0}, tile.first_column(block, 2 * kCount),
                           lane);
    }
    if constexpr (kPatterned) __syncwarp();
  }

  // Stores factor * gradient, and clears the accumulator for the next tile.
  template <typename T, int kCount>
  __device__ __forceinline__ void flush(float (&gradient)[kCount], float factor,
                                        const attnbench_tensor& to) const {
#pragma unroll
    for (float& value : gradient) value *= factor;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      store_direct(gradient, half, row_of<T>(to, tile.batch, tile.head, token(half)),
                   exists(half) ? params.head_dim : 0, lane);
    }
#pragma unroll
    for (float& value : gradient) value = 0.F;
    __syncwarp();
  }
};

}  // namespace attnbench::kernels::sm90
