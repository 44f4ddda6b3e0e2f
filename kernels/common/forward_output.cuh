// Writes one of a thread's two rows of softmax state, after OnlineSoftmax::finish.
#pragma once

#include "common/forward_output.hpp"
#include "common/online_softmax.cuh"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels {

__device__ __forceinline__ int64_t dense_index(const ForwardOutput& out, const Tile& tile, TileRow row) {
  return (int64_t{tile.batch} * out.heads + row.head) * out.seq + row.token;
}

__device__ __forceinline__ void store_lse(const ForwardOutput& out, const Tile& tile, TileRow row,
                                          const OnlineSoftmax& softmax, int half, int lane) {
  if (out.lse == nullptr || !row.exists || lane % 4 != 0) return;
  out.lse[dense_index(out, tile, row)] =
      log_sum_exp(softmax.reference[half], softmax.sum[half], out.scale_log2);
}

// Returns where the split's row of O goes.
__device__ __forceinline__ float* store_split_state(const ForwardOutput& out, const Tile& tile, TileRow row,
                                                    const OnlineSoftmax& softmax, int half, int lane) {
  const int64_t index = dense_index(out, tile, row) * out.splits + tile.split;
  if (row.exists && lane % 4 == 0) {
    reinterpret_cast<float2*>(out.split_state)[index] = {softmax.reference[half], softmax.sum[half]};
  }
  return out.split_o + index * out.head_dim;
}

}  // namespace attnbench::kernels
