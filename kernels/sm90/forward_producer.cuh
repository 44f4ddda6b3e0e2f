// The forward kernel's producer warps. Q, K and V each have their own, so none waits behind another's ring.
#pragma once

#include "sm90/forward_shared.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared>
__device__ __forceinline__ void load_blocks(const ForwardParams& params, const Tile& tile,
                                            const CUtensorMap& map, typename Shared::KvTile* stages,
                                            Ring<Shared::kStages>& ring, Cursor<Shared::kStages>& at) {
  const auto& sight = sight_of<Shared::kPatterned>(params.pattern);
  const uint64_t policy = ptx::cache_policy(params.kv_used_once);
#pragma unroll 1
  for (int block = 0; block < tile.blocks;
       block = tile.next_block(block, Shared::kBlockKeys, sight), at.advance()) {
    const ptx::Corner corner{0, tile.kv_head, tile.columns.begin + block * Shared::kBlockKeys, tile.batch};
    stages[at.stage()].load(map, corner, ring.claim(at, Shared::KvTile::kBytes), policy);
  }
}

// A warpgroup without rows gets a Q too, which keeps the rings in step.
template <typename Shared>
__device__ __forceinline__ void load_q(const ForwardParams& params, Shared& shared) {
  const TileSchedule& schedule = params.schedule;
  const int bytes = tile_bytes(schedule.group_tokens * schedule.pack.value(), Shared::kHeadDim);
  Cursor<Shared::kQStages> at;
  shared.queue.follow([&](const Tile& tile) {
    const auto corner = [&](int warpgroup) {
      return ptx::Corner{0, tile.head, schedule.first_token(tile, warpgroup), tile.batch};
    };
    if (Shared::kQStages == 1 && at.count > 0) {
      // The buffer is busy until this tile's predecessor ends. Meanwhile, bring Q as far as L2.
#pragma unroll 1
      for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
        prefetch_tile<Shared::kHeadDim>(params.q, corner(warpgroup));
      }
    }
#pragma unroll 1
    for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
      shared.q[warpgroup][at.stage()].load(
          params.q, corner(warpgroup), shared.q_ring[warpgroup].claim(at, bytes), ptx::cache_policy(true));
    }
    at.advance();
  });
}

template <typename Shared>
__device__ __forceinline__ void produce(const ForwardParams& params, Shared& shared, int warp, int lane) {
  Cursor<Shared::kStages> at;
  if (warp == 0) {
    shared.queue.lead(params.schedule, sight_of<Shared::kPatterned>(params.pattern), params.tile_counter,
                      Shared::kBlockKeys, lane, [&](const Tile& tile) {
                        load_blocks<Shared>(params, tile, params.k, shared.k, shared.k_ring, at);
                      });
  } else if (warp == 1) {
    if (ptx::elect_one()) load_q(params, shared);
  } else if (warp == 2 && ptx::elect_one()) {
    shared.queue.follow(
        [&](const Tile& tile) { load_blocks<Shared>(params, tile, params.v, shared.v, shared.v_ring, at); });
  }
}

}  // namespace attnbench::kernels::sm90
