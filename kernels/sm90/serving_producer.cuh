// The producer warps that the serving and MLA kernels have in common.
#pragma once

#include "ptx/cluster.cuh"
#include "serving/draw.cuh"
#include "sm90/cache_loader.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::sm90 {

// By a whole warp: copies a slot of the queue to the cluster's second CTA, in place of its `publish`.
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

// The scheduler warp, of which a pair of CTAs has one. It draws the next tile once K's loader has arrived at
// `tile_ending`: late enough to balance the CTAs, and early enough to hide the draw.
template <int kShares, int kCtas, typename Shared>
__device__ __forceinline__ void draw_tiles(const ServingParams& params, Shared& shared) {
  ptx::wait_for_prerequisite();  // the schedule
  ptx::launch_dependents();
  if (blockIdx.x % kCtas != 0) return;
  serving::Drawer drawer(params.schedule.queues, blockIdx.x / kCtas);
  for (Cursor<Shared::Queue::kSlots> at;; at.advance()) {
    const serving::RequestTile drawn = drawer.next(params.schedule, ptx::fresh_lane());
    const int lane = ptx::fresh_lane();
    if (lane < kShares)
      shared.queue.publish(at, drawn, drawn.blocks > 0 ? params.schedule.tiler.share(drawn, lane) : Share{},
                           lane);
    __syncwarp();
    if constexpr (kCtas == 2) publish_to_peer(shared.queue, at, lane);
    if (drawn.blocks == 0) return;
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
      shared.k[at.stage()].load(params, kK, tile, block, shared.k_ring, at, lane);
    }
  });
  return at;
}

// Memory would idle while the schedule is made and the first tile is drawn. Instead, `threads` that wait for
// that bring boxes from all over the batch to L2. They stay until they are wanted, since streamed keys leave
// first. visit(corner) prefetches one KV head's box.
template <typename Visit>
__device__ __forceinline__ void read_ahead(const ServingParams& params, int thread, int threads,
                                           Visit visit) {
  const serving::Tiler& tiler = params.schedule.tiler;
  const ReadAhead& ahead = params.read_ahead;
#pragma unroll 1
  for (int box = blockIdx.x + gridDim.x * thread; box < ahead.boxes; box += gridDim.x * threads) {
    const int index = ahead.a_request.quotient(box);
    const Request request = tiler.requests[index];
    if (request.tokens.empty() || tiler.bound(request) != serving::kByMemory) continue;
    const Range keys = tiler.keys_of_rank(request, 0);
    const int place = ahead.kv_heads.quotient(ahead.a_request.remainder(box));
    const int apart = ahead.spread ? larger(ahead.places.quotient(keys.size() / params.box_keys), 1) : 1;
    const int key = keys.begin + place * apart * params.box_keys;
    if (key >= keys.end) continue;
    const CacheSlot slot = params.pages.slot(index, request.batch, key);
    visit(ptx::Corner{0, ahead.kv_heads.remainder(ahead.a_request.remainder(box)), slot.token, slot.page});
  }
  __syncwarp();
}

}  // namespace attnbench::kernels::sm90
