// Loads Q for the Hopper forward kernels, in 16 bits and in FP8.
#pragma once

#include "sm90/tile_io.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::sm90 {

// By one thread. A warpgroup without rows gets a Q too, which keeps the rings in step.
template <int kColumns, typename Shared>
__device__ __forceinline__ void load_q(const TileSchedule& schedule, const Tile& tile, SlabMaps maps,
                                       Shared& shared, Cursor<Shared::kQStages> at, bool read_once = true) {
  const int bytes = maps.loaded_bytes(schedule.group_tokens * schedule.pack.value(), kColumns);
  const auto corner = [&](int warpgroup) {
    return ptx::Corner{0, tile.head, schedule.first_token(tile, warpgroup), tile.batch};
  };
  if (Shared::kQStages == 1 && at.count > 0) {
    // The buffer is busy until this tile's predecessor ends. Meanwhile, bring Q as far as L2.
#pragma unroll 1
    for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
      prefetch_tile<kColumns>(maps, corner(warpgroup));
    }
  }
#pragma unroll 1
  for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
    shared.q[warpgroup][at.stage()].load(maps, corner(warpgroup), shared.q_ring[warpgroup].claim(at, bytes),
                                         ptx::cache_policy(read_once));
  }
}

}  // namespace attnbench::kernels::sm90
