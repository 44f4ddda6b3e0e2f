// The producer warps that the serving and MLA kernels have in common.
#pragma once

#include "ptx/cluster.cuh"
#include "serving/draw.cuh"
#include "sm90/cache_loader.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::sm90 {

// By a whole warp: copies a slot of the queue to the cluster's second CTA, and arrives for it.
template <typename Queue>
__device__ __forceinline__ void publish_to_peer(const Queue& queue, Cursor<Queue::kSlots> at, int lane) {
  constexpr int kBytes = sizeof(typename Queue::Slot);
  static_assert(kBytes <= kWarpThreads * sizeof(uint32_t));
  const uint32_t* word = reinterpret_cast<const uint32_t*>(&queue.slot[at.stage()]) + lane;
  const uint32_t barrier = ptx::in_cta(ptx::shared_address(&queue.full[at.stage()]), 1);
  if (lane == 0) ptx::remote_arrive_expect(barrier, kBytes);
  if (lane < kBytes / sizeof(uint32_t))
    ptx::remote_store(ptx::in_cta(ptx::shared_address(word), 1), *word, barrier);
  __syncwarp();
}

// Both by a whole warp.
template <int kBlockKeys, typename Slot>
__device__ __forceinline__ void fill_slot(const serving::Schedule& schedule, const serving::Draw& draw,
                                          Slot& slot) {
  const serving::RequestTile tile = serving::tile_of(schedule, draw, kBlockKeys);
  const int lane = ptx::fresh_lane();
  if (lane == 0) slot.tile = tile;
  __syncwarp();
  if (lane < sizeof(slot.share) / sizeof(Share))
    slot.share[lane] = schedule.tiler.share(slot.tile, lane, kBlockKeys);
}

template <typename Slot>
__device__ __forceinline__ void fill_slot(const serving::Schedule& schedule, const Slot& before, Slot& slot) {
  const int lane = ptx::fresh_lane();
  if (lane < sizeof(Slot) / sizeof(uint4))
    reinterpret_cast<uint4*>(&slot)[lane] = reinterpret_cast<const uint4*>(&before)[lane];
  __syncwarp();
  if (lane == 0) serving::go_on(schedule, slot.tile);
}

// The scheduler warp, of which a pair of CTAs has one. It draws the next tile once K's loader has arrived at
// `tile_ending`: late enough to balance the CTAs, and early enough to hide the draw.
template <int kShares, int kCtas, typename Shared>
__device__ __forceinline__ void draw_tiles(const ServingParams& params, Shared& shared) {
  constexpr int kSlots = Shared::Queue::kSlots;
  const serving::Schedule& schedule = params.schedule;
  ptx::wait_for_prerequisite();  // the schedule
  ptx::launch_dependents();
  if (blockIdx.x % kCtas != 0) return;
  serving::Drawer drawer;
#pragma unroll 1
  for (Cursor<kSlots> at;; at.advance()) {
    auto& slot = shared.queue.slot[at.stage()];
    const auto& before = shared.queue.slot[(at.count - 1) % kSlots];
    if (__builtin_expect(at.count > 0 && uniform(schedule.tiler.run_goes_on(before.tile)), 0)) {
      fill_slot(schedule, before, slot);
    } else {
      fill_slot<Shared::kBlockKeys>(schedule, drawer.next(schedule, blockIdx.x / kCtas, ptx::fresh_lane()),
                                    slot);
    }
    __syncwarp();
    ptx::mbarrier_arrive_if(ptx::shared_address(&shared.queue.full[at.stage()]), ptx::fresh_lane() < kShares);
    if constexpr (kCtas == 2) publish_to_peer(shared.queue, at, ptx::fresh_lane());
    if (uniform(slot.tile.blocks) == 0) return;
    ptx::mbarrier_wait(ptx::shared_address(&shared.tile_ending), at.count % 2);
  }
}

// Calls `visit` with each tile, in shared memory.
template <typename Queue, typename Visit>
__device__ __forceinline__ void for_each_tile(const Queue& queue, Visit visit) {
  for (Cursor<Queue::kSlots> at;; at.advance()) {
    const serving::RequestTile& tile = queue.wait(at).tile;
    if (uniform(tile.blocks) == 0) return;
    visit(tile);
  }
}

// Returns the cursor after the last block.
template <typename Shared>
__device__ __forceinline__ Cursor<Shared::kStages> load_keys(const ServingParams& params, Shared& shared,
                                                             int lane) {
  constexpr int kEndingBlocks = 2;
  Cursor<Shared::kStages> at;
  for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    const int blocks = uniform(tile.blocks);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, at.advance()) {
      ptx::mbarrier_arrive_if(ptx::shared_address(&shared.tile_ending),
                              lane == 0 && block == larger(blocks - kEndingBlocks, 0));
      shared.k[at.stage()].template load<false>(params, kK, tile, block, shared.k_ring, at, lane);
    }
  });
  return at;
}

}  // namespace attnbench::kernels::sm90
