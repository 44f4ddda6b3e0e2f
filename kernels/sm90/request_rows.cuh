// How a consumer warp masks and stores its rows of a request's tile, in 16 bits and in FP8.
#pragma once

#include "serving/store.cuh"
#include "sm90/serving_params.hpp"
#include "sm90/tile_io.cuh"

namespace attnbench::kernels::sm90 {

template <int kCount>
__device__ __forceinline__ void mask_request_rows(const ServingParams& params,
                                                  const serving::RequestTile& tile, ConsumerThread thread,
                                                  float (&scores)[kCount], int first_key) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    hide_scores(scores, half,
                params.schedule.tiler.visible(tile, thread.warpgroup, thread.row(half), first_key),
                thread.lane);
  }
}

// A score at the reference weighs kWeight. Rows that are not split leave through the warp's `staging`, and by
// TMA if they are one box and all exist.
template <typename T, int kWeight, int kCount, int kColumns>
__device__ __forceinline__ void store_request_rows(const ServingParams& params,
                                                   const serving::RequestTile& tile, ConsumerThread thread,
                                                   float (&o)[kCount], const OnlineSoftmax& softmax,
                                                   SharedTile<kWarpRows, kColumns>& staging) {
  const ForwardOutput& out = params.out;
  const auto row = [&](int index) { return params.schedule.tiler.row(tile, thread.warpgroup, index); };
  const TileRow own = row(kWarpRows * thread.warp + thread.lane / 2);
  const uint32_t existing = __ballot_sync(kAllLanes, own.exists);
  if (existing == 0) return;

  serving::finish_rows<kWeight>(params, tile, o, softmax, thread.lane,
                                [&](int half) { return row(thread.row(half)); });
  if (__builtin_expect(tile.plan.splits > 1, 0)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TileRow held = row(thread.row(half));
      store_direct(o, half, serving::split_row(params, tile, held), held.exists ? out.value_dim : 0,
                   thread.lane);
    }
  } else if (__builtin_expect(params.warp_is_a_box && existing == kAllLanes, 1)) {
    store_staged<T>(o, staging, params.o_map, {0, uniform(own.head), uniform(own.token), tile.batch},
                    thread.lane);
  } else {
    ptx::wait_stores_read();
    store_through(o, staging, row_of<T>(out.o, tile.batch, own.head, own.token),
                  own.exists ? out.value_dim : 0, thread.lane);
  }
}

}  // namespace attnbench::kernels::sm90
