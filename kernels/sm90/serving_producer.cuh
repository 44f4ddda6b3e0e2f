// The producer warps that the kernels for serving batches have in common.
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

inline constexpr int kSchedulingWarps = 8;  // the ones after the producers

// A draw can come as soon as the first tile of the one before is loaded.
template <int kShares, int kStages>
using ServingQueue = TileQueue<kShares, kStages, serving::RequestTile, 2 * serving::kDrawTickets - 1>;

// By a whole warp: fills the queue from `at` on with a draw's tiles, or if it has none with the end of the
// work.
template <int kShares, int kCtas, typename Shared>
__device__ __forceinline__ void publish(const serving::Schedule& schedule, const serving::Draw& draw,
                                        typename Shared::Queue& queue, Cursor<Shared::Queue::kSlots> at) {
  const int lane = ptx::fresh_lane();
  const int member = lane % serving::kTicketLanes;
  const bool ends = draw.tiles == 0 && lane < serving::kTicketLanes;
  const decltype(at) own{at.count + max(draw.turn, 0)};
  auto& slot = queue.slot[own.stage()];
  if (draw.turn >= 0 && member == 0) {
    draw.write<Shared::kQuantised>(schedule, Shared::kBlockKeys, slot.tile);
    slot.tile.few_rows = Shared::kTakesFewRows && schedule.tiler.rows(slot.tile.request) <= kWarpRows;
    // Warpgroups take turns, so that one starts a tile while the other ends the one before.
    if (kShares > 1) schedule.tiler.hand_to(slot.tile, own.count % 2);
  }
  if (ends && member == 0) slot.tile.blocks = 0;
  __syncwarp();
  if ((draw.turn >= 0 || ends) && member < kShares) {
    const Share share = ends || (Shared::kTakesFewRows && slot.tile.few_rows)
                            ? Share{}
                            : schedule.tiler.share(slot.tile, member, Shared::kBlockKeys);
    slot.share[member] = Shared::kBackwards ? share.mirrored(slot.tile.blocks) : share;
    ptx::mbarrier_arrive(ptx::shared_address(&queue.full[own.stage()]));
  }
  __syncwarp();
  if constexpr (kCtas == 2) {
#pragma unroll 1
    for (int tile = 0; tile < max(draw.tiles, 1); ++tile, at.advance()) publish_to_peer(queue, at, lane);
  }
}

inline constexpr int kStartedBarrier = 5;

// By the warps after the producers, which count from 0: makes the schedule, and publishes the first draw. The
// scheduler would take microseconds longer, since code that follows a jump comes from memory.
template <int kShares, int kCtas, typename Shared>
__device__ __forceinline__ void start_tiles(const ServingParams& params, Shared& shared, int warp) {
  if (blockIdx.x % kCtas != 0) return;
  const int cta = blockIdx.x / kCtas;
  serving::make_schedule<Shared::kBlockKeys, false>(params.schedule, shared.schedule, cta,
                                                    threadIdx.x - kWarpgroupThreads);
  if (warp != 0) return;
  const serving::Draw draw = serving::Drawer::first(shared.schedule.queues, cta, threadIdx.x % kWarpThreads);
  if (draw.tiles > 0) publish<kShares, kCtas, Shared>(params.schedule, draw, shared.queue, {});
  ptx::named_arrive(kStartedBarrier, 2 * kWarpThreads);
}

// The scheduler warp, of which a pair of CTAs has one. It draws once K's loader has arrived at `tile_ending`:
// late enough to balance the CTAs, and early enough to hide the draw.
template <int kShares, int kCtas, typename Shared>
__device__ __forceinline__ void draw_tiles(const ServingParams& params, Shared& shared) {
  if (blockIdx.x % kCtas != 0) return ptx::launch_dependents();
  ptx::named_sync(kStartedBarrier, 2 * kWarpThreads);
  serving::release_schedule();
  const serving::Queues& queues = shared.schedule.queues;
  serving::Drawer drawer(queues, blockIdx.x / kCtas);
  Cursor<Shared::Queue::kSlots> at;
  at.count = serving::Drawer::first(queues, blockIdx.x / kCtas, ptx::fresh_lane()).tiles;
#pragma unroll 1
  for (uint32_t parity = at.count > 0 ? 0 : 1;; parity ^= 1) {  // 1 passes at once
    ptx::mbarrier_wait(ptx::shared_address(&shared.tile_ending), parity);
    const serving::Draw draw = drawer.next(params.schedule, queues, ptx::fresh_lane());
    publish<kShares, kCtas, Shared>(params.schedule, draw, shared.queue, at);
    if (draw.tiles == 0) return;
    at.count += draw.tiles;
  }
}

// By one warp of each CTA: brings the lengths and the end of the page table to L2, which the schedule and
// then the loaders would wait for.
__device__ __forceinline__ void prefetch_tables(const serving::Params& params, int lane) {
  constexpr int kLineEntries = 32;
  const auto prefetch_end = [&](const int32_t* table, int64_t entries) {
    const int64_t entry = entries - 1 - (lane * gridDim.x + blockIdx.x) * kLineEntries;
    if (table != nullptr && entry >= 0) ptx::prefetch_line(table + entry);
  };
  const Requests& requests = params.schedule.tiler.requests;
  prefetch_end(requests.query_offsets.ends, requests.an_entry.value());
  prefetch_end(requests.key_offsets.ends,
               requests.keys_are_packed ? requests.an_entry.value() : requests.count);
  prefetch_end(params.pages.table, requests.count * params.pages.stride);
}

// By the whole CTA, in a kernel whose warpgroups each get their Q by TMA.
template <int kFinishingWarps, typename Shared>
__device__ __forceinline__ void set_up_serving(const ServingParams& params, Shared& shared, int warp,
                                               int lane) {
  if (warp == 4) {
    prefetch_tables(params, lane);
  } else if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane == 0) {
    shared.k_ring.init(kFinishingWarps, 4 * Shared::kWarpgroups, params.box_keys == 0);
    shared.v_ring.init(kFinishingWarps, 4 * Shared::kWarpgroups, params.box_keys == 0);
  } else if (warp == 2 && lane < Shared::kWarpgroups) {
    shared.q_ring[lane].init(1, 4);
  } else if (warp == 3 && lane == 0) {
    ptx::mbarrier_init(ptx::shared_address(&shared.tile_ending), 1);
    ptx::prefetch_map(params.q_map);
    if (params.box_keys != 0) ptx::prefetch_map(params.kv_map[kK]);
    if (params.box_keys != 0) ptx::prefetch_map(params.kv_map[kV]);
    if (params.warp_is_a_box) ptx::prefetch_map(params.o_map);
  }
  if (kWarpgroupRows % params.schedule.tiler.shape.pack.value() != 0) clear_for_wgmma(shared.q);
  ptx::fence_mbarrier_init();
  __syncthreads();
}

// The step of a tile before which K's loader lets the scheduler draw, in the lane that tells it; else -1.
__device__ __forceinline__ int ending_step(const serving::RequestTile& tile, int lane) {
  constexpr int kEndingBlocks = 2;
  return lane == 0 && tile.leads_draw ? larger(tile.blocks - kEndingBlocks, 0) : -1;
}

// Returns the cursor after the last block.
template <typename Shared>
__device__ __forceinline__ Cursor<Shared::kStages> load_keys(const ServingParams& params, Shared& shared,
                                                             int lane) {
  Cursor<Shared::kStages> at;
  for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    const int ending = ending_step(tile, lane);
    Shared::KTile::template for_each_load<false, false>(params, tile, [&](int block, auto load) {
      ptx::mbarrier_arrive_if(ptx::shared_address(&shared.tile_ending), block == ending);
      load(shared.k[at.stage()], kK, shared.k_ring, at);
      at.advance();
    });
  });
  return at;
}

template <bool kShallow, typename Shared>
__device__ __forceinline__ void load_values(const ServingParams& params, Shared& shared,
                                            const serving::RequestTile& tile, Cursor<Shared::kStages>& at) {
  Shared::VTile::template for_each_load<kShallow, false>(params, tile, [&](int /*block*/, auto load) {
    load(shared.v[at.stage()], kV, shared.v_ring, at);
    at.advance();
  });
}

// By a whole warp. A warpgroup without rows gets no Q, so each has its own cursor: `loaded` holds their
// counts, a byte each.
template <int kColumns, typename Shared>
__device__ __forceinline__ void load_queries(const ServingParams& params, SlabMaps maps, Shared& shared,
                                             const serving::RequestTile& tile, uint32_t& loaded) {
  const serving::Tiler& tiler = params.schedule.tiler;
  const int bytes = maps.loaded_bytes(tiler.group_tokens() * tiler.shape.pack.value(), kColumns);
  const auto corner = [&](int warpgroup) {
    return ptx::Corner{0, tile.head, tiler.first_token(tile, warpgroup), tile.batch};
  };
  const auto has_rows = [&](int warpgroup) { return uniform(tiler.tokens(tile, warpgroup).size()) > 0; };
  if (Shared::kQStages == 1 && loaded != 0) {
    // The buffer is busy until an earlier tile ends. Meanwhile, bring Q as far as L2.
#pragma unroll 1
    for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
      if (has_rows(warpgroup) && ptx::elect_one()) prefetch_tile<kColumns>(maps, corner(warpgroup));
      __syncwarp();
    }
  }
#pragma unroll 1
  for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
    if (!has_rows(warpgroup)) continue;
    const Cursor<Shared::kQStages> at{loaded >> 8 * warpgroup};
    loaded = (loaded + (1 << 8 * warpgroup)) & 0x7F7F7F7F;
    shared.q_ring[warpgroup].wait_empty(at);
    if (ptx::elect_one()) {
      const uint32_t barrier = shared.q_ring[warpgroup].full_barrier(at);
      ptx::mbarrier_arrive_expect(barrier, bytes);
      shared.q[warpgroup][at.stage()].load(maps, corner(warpgroup), barrier, ptx::cache_policy(true));
    }
    __syncwarp();
  }
}

}  // namespace attnbench::kernels::sm90
