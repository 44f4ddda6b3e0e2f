// The forward pass on Hopper's FP8 tensor cores, with V transposed beforehand. Its warps have the roles and
// the barriers of sm90/forward_kernel.cuh.
#pragma once

#include "fp8/forward_consumer.cuh"
#include "plan/card.hpp"
#include "sm90/query_loader.cuh"

namespace attnbench::kernels::fp8 {

template <typename Variant>
struct ForwardShared {
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kBlockKeys = Variant::kConfig.block_keys;
  static constexpr int kStages = Variant::kConfig.stages;
  static constexpr int kQStages = Variant::kConfig.q_stages;
  static constexpr int kEarlyWeights = Variant::kConfig.early_weights;
  static constexpr int kFlushKeys = Variant::kConfig.flush_keys;
  static constexpr bool kPingPong = Variant::kConfig.ping_pong;

  using Warps = sm90::Roles<kWarpgroups, false>;
  using Queue = sm90::TileQueue<kWarpgroups, kStages>;
  // A column is a pair of elements.
  using QTile = sm90::SharedTile<kWarpgroupRows, kHeadDim / 2>;
  using KTile = sm90::SharedTile<kBlockKeys, kHeadDim / 2>;
  using VTile = sm90::SharedTile<kValueDim, kBlockKeys / 2>;

  QTile q[kWarpgroups][kQStages];
  KTile k[kStages];
  VTile v[kStages];
  typename LongSum<kValueDim / 2>::Staging o[4 * kWarpgroups];
  Flushed flushed[kWarpgroups][kWarpgroupThreads / 4];
  Queue queue;

  sm90::Ring<kQStages> q_ring[kWarpgroups];  // filled by TMA, released by each of the warpgroup's warps
  sm90::Ring<kStages> k_ring;                // filled by TMA, released by every consumer warp
  sm90::Ring<kStages> v_ring;
};

// Counts a share's blocks from the tile's last.
struct Backwards {
  const TileSchedule& schedule;
  int tiles = schedule.tiles;

  __device__ __forceinline__ Tile tile(int index, int block_keys, const Pattern& pattern) const {
    return schedule.tile(index, block_keys, pattern);
  }

  __device__ __forceinline__ Share share(const Tile& of, int group, int block_keys,
                                         const Pattern& pattern) const {
    const Share own = schedule.share(of, group, block_keys, pattern);
    const auto mirrored = [&](Range blocks) {
      return Range{of.blocks - blocks.end, of.blocks - blocks.begin};
    };
    return {mirrored(own.blocks), mirrored(own.unmasked)};
  }
};

__device__ __forceinline__ sm90::SlabMaps slab_maps(const CUtensorMap& map, int columns) {
  return {map, map, box_pairs(columns)};
}

// corner(key) is that of the block from that key on.
template <int kBlockKeys, int kRows, int kPairs, int kStages, typename CornerOf>
__device__ __forceinline__ void load_blocks(const CUtensorMap& map, const Tile& tile,
                                            sm90::SharedTile<kRows, kPairs> (&stages)[kStages],
                                            sm90::Ring<kStages>& ring, sm90::Cursor<kStages>& at,
                                            CornerOf corner) {
  const sm90::SlabMaps maps = slab_maps(map, 2 * kPairs);
#pragma unroll 1
  for (int step = 0; step < tile.blocks; ++step, at.advance()) {
    stages[at.stage()].load(maps, corner(first_key_of_step(tile, step, kBlockKeys)),
                            ring.claim(at, maps.loaded_bytes(kRows, kPairs)), ptx::cache_policy(false));
  }
}

template <typename Shared>
__device__ __forceinline__ void produce(const ForwardParams& params, Shared& shared, int warp, int lane) {
  constexpr int kBlockKeys = Shared::kBlockKeys;
  sm90::Cursor<Shared::kStages> at;
  if (warp == 0) {
    shared.queue.lead(Backwards{params.schedule}, params.pattern.only<0>(), params.tile_counter, kBlockKeys,
                      lane, [&](const Tile& tile) {
                        load_blocks<kBlockKeys>(params.k, tile, shared.k, shared.k_ring, at, [&](int key) {
                          return ptx::Corner{0, tile.kv_head, key, tile.batch};
                        });
                      });
  } else if (warp == 1) {
    if (ptx::elect_one())
      sm90::load_q<Shared::kHeadDim / 2>(params.schedule, slab_maps(params.q, Shared::kHeadDim), shared);
  } else if (warp == 2 && ptx::elect_one()) {
    shared.queue.follow([&](const Tile& tile) {
      load_blocks<kBlockKeys>(params.transposed_v, tile, shared.v, shared.v_ring, at, [&](int key) {
        return ptx::Corner{key / 2, tile.kv_head, 0, tile.batch};
      });
    });
  }
}

template <typename Shared>
__device__ __forceinline__ void set_up(const ForwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane < 2) {
    (lane == 0 ? shared.k_ring : shared.v_ring).init(1, 4 * Shared::kWarpgroups);
  } else if (warp == 2 && lane < Shared::kWarpgroups) {
    shared.q_ring[lane].init(1, 4);
  } else if (warp == 3 && lane == 0) {
    ptx::prefetch_map(params.q);
    ptx::prefetch_map(params.k);
    ptx::prefetch_map(params.transposed_v);
    ptx::prefetch_map(params.o);
  }
  ptx::fence_mbarrier_init();
  __syncthreads();
}

template <typename Variant>
__global__ void __launch_bounds__(ForwardShared<Variant>::Warps::kThreads, 1)
    forward_kernel(const __grid_constant__ ForwardParams params) {
  using Shared = ForwardShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  ptx::wait_for_prerequisite();  // transposed V, and the index of the rows

  if (warp < 4) {
    Shared::Warps::become_producer();
    produce(params, shared, warp, lane);
  } else {
    Shared::Warps::become_consumer();
    ForwardConsumer<Shared>(params, shared, {warp / 4 - 1, warp % 4, lane}).run();
  }
}

template <typename Variant>
CompiledKernel<ForwardConfig> compile_forward(const char* name) {
  CompiledKernel<ForwardConfig> kernel{
      name, Variant::kConfig, ForwardShared<Variant>::Warps::kThreads, sizeof(ForwardShared<Variant>), {}};
  kernel.entry[ATTNBENCH_E4M3] = reinterpret_cast<const void*>(forward_kernel<Variant>);
  return kernel;
}

}  // namespace attnbench::kernels::fp8
