// What a forward warp does around the softmax: it masks scores, drops weights, and at a tile's end stores its
// rows.
#pragma once

#include "common/store_rows.cuh"
#include "geometry/fragment.hpp"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"
#include "sm90/forward_shared.cuh"

namespace attnbench::kernels::sm90 {

// Dropout on 16-bit weights, two at a time, for an accumulator of kCount elements whose rows are queries. It
// keeps what KeptElements keeps.
template <int kCount>
class PairDropout {
 public:
  // The first query and key are multiples of 16.
  __device__ __forceinline__ void draw(const Dropout& dropout, int head_index, int first_query, int first_key,
                                       int lane) {
    const int query = first_query + fragment_row(lane, 0);
#pragma unroll
    for (int square = 0; square < kCount / 8; ++square) {
      const int key = first_key + fragment_column(lane, 8 * square);
      const RandomWords even = dropout.draw(head_index, query, key);
      const RandomWords odd = dropout.draw(head_index, query, key + 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        kept_[2 * square + half] = ptx::permute_bytes(dropout.keeps_halves(even.word[half]),
                                                      dropout.keeps_halves(odd.word[half]), 0x7351);
      }
    }
    ptx::pin(kept_);
  }

  __device__ __forceinline__ void apply(uint32_t (&weights)[kCount / 2]) const {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      weights[i] &= ptx::permute_bytes(kept_[i / 4 * 2 + i % 2], 0, i % 4 < 2 ? 0x9988 : 0xBBAA);
    }
  }

 private:
  // A word for each row of a 16 x 16 square. Its bytes' top bits are the thread's four keys there, in order.
  uint32_t kept_[kCount / 4];
};

template <typename Shared>
__device__ __forceinline__ TileRow query_row(const TileSchedule& schedule, const Tile& tile,
                                             ConsumerThread thread, int half) {
  return schedule.row<Shared::kDecode>(tile, thread.warpgroup, thread.row(half));
}

template <typename Shared>
__device__ __forceinline__ Pattern kernel_pattern(const ForwardParams& params) {
  return params.pattern.only<Shared::kFeatures>();
}

template <typename Shared>
__device__ __forceinline__ ScoreScale tile_scale(const ForwardParams& params, const Tile& /*tile*/) {
  return params.out.scale;
}

__device__ __forceinline__ bool takes_turns(const ForwardParams& /*params*/, const Tile& /*tile*/) {
  return true;
}

// By a warpgroup without rows, which gets a Q all the same. Returns whether it has seen to the tile's blocks.
template <typename T, typename Shared>
__device__ __forceinline__ bool stand_by(const ForwardParams& /*params*/, Shared& shared,
                                         const Tile& /*tile*/, ConsumerThread thread,
                                         float (&/*o*/)[Shared::kValueDim / 2],
                                         Cursor<Shared::kQStages>& q_at, Cursor<Shared::kStages>& /*k_at*/,
                                         Cursor<Shared::kStages>& /*v_at*/) {
  shared.q_ring[thread.warpgroup].wait_full(q_at);
  shared.q_ring[thread.warpgroup].release(q_at, thread.lane);
  return false;
}

// As a tile starts, a warp copies its rows' ranges to shared memory. No mask then waits for L2, and they take
// no registers meanwhile.
template <typename Shared>
__device__ __forceinline__ void prepare_masks(const ForwardParams& params, Shared& shared, const Tile& tile,
                                              ConsumerThread thread) {
  if (!Shared::kStagesRanges || params.pattern.ranges == nullptr) return;
  if (thread.lane < kWarpRows) {
    const int row = kWarpRows * thread.warp + thread.lane;
    const int token = params.schedule.row<Shared::kDecode>(tile, thread.warpgroup, row).token;
    ptx::wait_copies();  // the last tile's, if it masked nothing
    ptx::copy_pair_async(ptx::shared_address(&shared.seen[thread.warpgroup][row]),
                         params.pattern.of_entry(tile.batch).range_of(token));
  }
  __syncwarp();
}

template <typename Shared, int kCount>
__device__ __forceinline__ void mask_queries(const ForwardParams& params, const Shared& shared,
                                             const Tile& tile, ConsumerThread thread, float (&scores)[kCount],
                                             int first_key) {
  const Pattern pattern = kernel_pattern<Shared>(params);
  const bool staged = Shared::kStagesRanges && pattern.ranges != nullptr;
  if (staged) {
    ptx::wait_copies();
    __syncwarp();
  }
  const Range* of_warp = &shared.seen[thread.warpgroup][kWarpRows * thread.warp];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = query_row<Shared>(params.schedule, tile, thread, half).token;
    const Range seen = staged                  ? of_warp[fragment_row(thread.lane, half)]
                       : Shared::kStagesRanges ? pattern.band.seen_by(token)
                                               : pattern.of_entry(tile.batch).seen_by(token);
    mask_outside(scores, half, pattern, token, seen.within(tile.columns), first_key, thread.lane);
  }
}

template <typename Shared, int kCount>
__device__ __forceinline__ void store_split(const ForwardParams& params, const Tile& tile,
                                            ConsumerThread thread, const float (&o)[kCount],
                                            const OnlineSoftmax& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const TileRow row = query_row<Shared>(params.schedule, tile, thread, half);
    store_direct(o, half, store_split_state(params.out, tile, row, softmax, half, thread.lane),
                 row.exists ? params.out.value_dim : 0, thread.lane);
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_whole(const ForwardParams& params, Shared& shared, const Tile& tile,
                                            ConsumerThread thread, float (&o)[kCount],
                                            OnlineSoftmax softmax) {
  const float boost = Shared::kDrops ? params.pattern.dropout.scale<float>() : 1.F;
  normalise<Shared::kScoreOptions>(o, softmax, params.out, boost, [&](int half) {
    return query_row<Shared>(params.schedule, tile, thread, half).head;
  });

  if constexpr (Shared::kStagedColumns > 0) {
    const int warp = 4 * thread.warpgroup + thread.warp;
    store_staged<T>(o, shared.o[warp], params.staged_o,
                    {0, tile.head, tile.first_token + kWarpRows * warp, tile.batch}, thread.lane);
    if (params.out.lse == nullptr) return;  // finding the rows costs short tiles 1%
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const TileRow row = query_row<Shared>(params.schedule, tile, thread, half);
    if constexpr (Shared::kStagedColumns == 0) {
      store_direct(o, half, row_of<T>(params.out.o, tile.batch, row.head, row.token),
                   row.exists ? params.out.value_dim : 0, thread.lane);
    }
    store_lse(params.out, tile, row, softmax, half, thread.lane);
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_output(const ForwardParams& params, Shared& shared, const Tile& tile,
                                             ConsumerThread thread, float (&o)[kCount],
                                             const OnlineSoftmax& softmax) {
  if (Shared::kDecode && params.out.splits > 1) {
    store_split<Shared>(params, tile, thread, o, softmax);
  } else {
    store_whole<T>(params, shared, tile, thread, o, softmax);
  }
  __syncwarp();  // without it, ptxas takes the whole tile loop for divergent and avoids the uniform datapath
}

}  // namespace attnbench::kernels::sm90
