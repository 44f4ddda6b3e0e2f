// The end of a forward tile: a warp normalises its rows and stores them.
#pragma once

#include "common/forward_output.cuh"
#include "sm90/forward_shared.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared>
__device__ __forceinline__ TileRow query_row(const TileSchedule& schedule, const Tile& tile, Seat seat,
                                             int half) {
  return schedule.row<Shared::kDecode>(tile, seat.warpgroup,
                                       kWarpRows * seat.warp + fragment_row(seat.lane, half));
}

template <typename Shared, int kCount>
__device__ __forceinline__ void store_split(const ForwardParams& params, const Tile& tile, Seat seat,
                                            const float (&o)[kCount], const OnlineSoftmax& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const TileRow row = query_row<Shared>(params.schedule, tile, seat, half);
    store_direct(o, half, store_split_state(params.out, tile, row, softmax, half, seat.lane),
                 row.exists ? params.out.head_dim : 0, seat.lane);
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_whole(const ForwardParams& params, Shared& shared, const Tile& tile,
                                            Seat seat, const float (&unnormalised)[kCount],
                                            const OnlineSoftmax& softmax) {
  const float boost = Shared::kDrops ? params.pattern.dropout.scale<float>() : 1.F;
  const float factor[2] = {boost * normaliser(softmax.sum[0]), boost * normaliser(softmax.sum[1])};
  float o[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) o[i] = unnormalised[i] * factor[fragment_half(i)];

  if constexpr (Shared::kStagedColumns > 0) {
    const int warp = 4 * seat.warpgroup + seat.warp;
    store_staged<T>(o, shared.o[warp], params.staged_o,
                    {0, tile.head, tile.first_token + kWarpRows * warp, tile.batch}, seat.lane);
    if (params.out.lse == nullptr) return;  // finding the rows costs short tiles 1%
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const TileRow row = query_row<Shared>(params.schedule, tile, seat, half);
    if constexpr (Shared::kStagedColumns == 0) {
      store_direct(o, half, row_of<T>(params.out.o, tile.batch, row.head, row.token),
                   row.exists ? params.out.head_dim : 0, seat.lane);
    }
    store_lse(params.out, tile, row, softmax, half, seat.lane);
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_output(const ForwardParams& params, Shared& shared, const Tile& tile,
                                             Seat seat, const float (&o)[kCount], OnlineSoftmax softmax) {
  softmax.finish();
  if (Shared::kDecode && params.out.splits > 1) {
    store_split<Shared>(params, tile, seat, o, softmax);
  } else {
    store_whole<T>(params, shared, tile, seat, o, softmax);
  }
  __syncwarp();  // without it, ptxas takes the whole tile loop for divergent and avoids the uniform datapath
}

}  // namespace attnbench::kernels::sm90
