// The end of a forward tile: a warp normalises its rows and stores them.
#pragma once

#include "common/online_softmax.cuh"
#include "sm90/forward_shared.cuh"

namespace attnbench::kernels::sm90 {

// One of a thread's two rows.
struct QueryRow {
  int head;
  int token;
  bool exists;
};

template <typename Shared>
__device__ __forceinline__ QueryRow query_row(const TileSchedule& schedule, const Tile& tile, Seat seat,
                                              int half) {
  const int row = kWarpRows * seat.warp + fragment_row(seat.lane, half);
  if constexpr (Shared::kDecode) {
    const int step = schedule.pack.quotient(row);
    const int token = schedule.first_token(tile.first_token, seat.warpgroup) + step;
    return {tile.head + schedule.pack.remainder(row), token,
            step < schedule.warpgroup_tokens && token < schedule.band.rows};
  } else {
    const int token = tile.first_token + kWarpgroupRows * seat.warpgroup + row;
    return {tile.head, token, token < schedule.band.rows};
  }
}

__device__ __forceinline__ int64_t dense_index(const ForwardParams& params, int batch, QueryRow row) {
  return (int64_t{batch} * params.heads + row.head) * params.schedule.band.rows + row.token;
}

template <typename Shared, int kCount>
__device__ __forceinline__ void store_split(const ForwardParams& params, const Tile& tile, Seat seat,
                                            const float (&o)[kCount], const OnlineSoftmax& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const QueryRow row = query_row<Shared>(params.schedule, tile, seat, half);
    if (!row.exists) continue;
    const int64_t index = dense_index(params, tile.batch, row) * params.schedule.splits.value() + tile.split;
    if (seat.lane % 4 == 0) {
      reinterpret_cast<float2*>(params.partial.state)[index] = {softmax.reference[half], softmax.sum[half]};
    }
    float* out = params.partial.o + index * params.head_dim;
#pragma unroll
    for (int i = 2 * half; i < kCount; i += 4) {
      const int column = fragment_column(seat.lane, i);
      if (column < params.head_dim) *reinterpret_cast<float2*>(out + column) = {o[i], o[i + 1]};
    }
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_whole(const ForwardParams& params, Shared& shared, const Tile& tile,
                                            Seat seat, const float (&unnormalised)[kCount], const OnlineSoftmax& softmax) {
  const float factor[2] = {normaliser(softmax.sum[0]), normaliser(softmax.sum[1])};
  float o[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) o[i] = unnormalised[i] * factor[fragment_half(i)];

  if constexpr (Shared::kStagedColumns > 0) {
    const int warp = 4 * seat.warpgroup + seat.warp;
    store_staged<T>(o, shared.o[warp], params.staged_o, {0, tile.head, tile.first_token + kWarpRows * warp, tile.batch},
                    seat.lane, ptx::cache_policy((params.knob[0] & 2) != 0));
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const QueryRow row = query_row<Shared>(params.schedule, tile, seat, half);
      store_direct(o, half, row_of<T>(params.o, tile.batch, row.head, row.token), row.exists ? params.head_dim : 0,
                   seat.lane);
    }
  }

  if (params.lse == nullptr) return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const QueryRow row = query_row<Shared>(params.schedule, tile, seat, half);
    if (row.exists && seat.lane % 4 == 0) {
      params.lse[dense_index(params, tile.batch, row)] =
          log_sum_exp(softmax.reference[half], softmax.sum[half], params.scale_log2);
    }
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_output(const ForwardParams& params, Shared& shared, const Tile& tile,
                                             Seat seat, const float (&o)[kCount], OnlineSoftmax softmax) {
  softmax.finish();
  if (Shared::kDecode && params.schedule.splits.value() > 1) {
    store_split<Shared>(params, tile, seat, o, softmax);
  } else {
    store_whole<T>(params, shared, tile, seat, o, softmax);
  }
  __syncwarp();  // without it, ptxas takes the whole tile loop for divergent and avoids the uniform datapath
}

}  // namespace attnbench::kernels::sm90
