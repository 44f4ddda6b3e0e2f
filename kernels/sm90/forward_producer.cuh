// The forward kernel's producer warps. Q, K and V each have their own, so none waits behind another's ring.
#pragma once

#include "sm90/forward_shared.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared>
__device__ __forceinline__ void load_blocks(const Tile& tile, const CUtensorMap& map, bool used_once,
                                            typename Shared::KvTile* stages, Ring<Shared::kStages>& ring,
                                            Cursor<Shared::kStages>& at) {
  const uint64_t policy = ptx::cache_policy(used_once);
  ptx::Corner corner{0, tile.kv_head, tile.columns.begin, tile.batch};
#pragma unroll 1
  for (int left = tile.blocks; left > 0; --left) {
    stages[at.stage()].load(map, corner, ring.claim(at, Shared::KvTile::kBytes), policy);
    corner.token += Shared::kBlockKeys;
    at.advance();
  }
}

// One thread. A warpgroup without rows gets a Q too, which keeps the rings in step.
template <typename Shared>
__device__ __forceinline__ void load_q(const ForwardParams& params, Shared& shared) {
  const TileSchedule& schedule = params.schedule;
  const int bytes = tile_bytes(schedule.warpgroup_tokens * schedule.pack.value(), Shared::kHeadDim);
  Cursor<Shared::kQStages> q_at;
  bool first = true;
  shared.queue.follow([&](const Tile& tile) {
    const auto corner = [&](int warpgroup) {
      return ptx::Corner{0, tile.head, schedule.first_token(tile.first_token, warpgroup), tile.batch};
    };
    if (Shared::kQStages == 1 && !Shared::kQInRegisters && !first) {
      // The buffer is busy until this tile's predecessor ends. Meanwhile, bring Q as far as L2.
#pragma unroll 1
      for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
        prefetch_tile<Shared::kHeadDim>(params.q, corner(warpgroup));
      }
    }
#pragma unroll 1
    for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
      shared.q[warpgroup][q_at.stage()].load(params.q, corner(warpgroup), shared.q_ring[warpgroup].claim(q_at, bytes),
                                             ptx::cache_policy((params.knob[0] & 1) == 0));
    }
    if (params.knob[1] > 0) {
      const int lanes = schedule.tiles / schedule.lane_tiles.value();
      const int lane = tile.batch * params.heads + tile.head + ceil_div(params.knob[1], schedule.lane_tiles.value());
      if (lane < lanes) {
        const int batch = schedule.batch_lanes.quotient(lane), head = schedule.batch_lanes.remainder(lane);
        for (int key = round_up(larger(tile.first_token, 0), Shared::kBlockKeys); key < tile.first_token + schedule.tile_tokens; key += Shared::kBlockKeys) {
          prefetch_tile<Shared::kHeadDim>(params.k, {0, head, key, batch});
          prefetch_tile<Shared::kHeadDim>(params.v, {0, head, key, batch});
        }
      }
    }
    q_at.advance();
    first = false;
  });
}

template <typename Shared>
__device__ __forceinline__ void produce(const ForwardParams& params, Shared& shared, int warp, int lane) {
  Cursor<Shared::kStages> at;
  if (warp == 0) {
    shared.queue.lead(params.schedule, params.tile_counter, Shared::kBlockKeys, lane, [&](const Tile& tile) {
      load_blocks<Shared>(tile, params.k, params.kv_used_once, shared.k, shared.k_ring, at);
    });
  } else if (warp == 1) {
    if (ptx::elect_one()) load_q(params, shared);
  } else if (warp == 2 && ptx::elect_one()) {
    shared.queue.follow([&](const Tile& tile) {
      load_blocks<Shared>(tile, params.v, params.kv_used_once, shared.v, shared.v_ring, at);
    });
  }
}

}  // namespace attnbench::kernels::sm90
