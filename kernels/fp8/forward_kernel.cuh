// The forward pass on Hopper's FP8 tensor cores.
//
//   Warp 0      draws tiles, publishes each in the queue, and loads its blocks of K and V.
//   Warp 1      loads Q.
//   Warps 2, 3  transpose each block of V where it has landed. If V is `prepared`, warp 2 loads it instead.
//   The rest    are consumer warpgroups: forward_consumer.cuh.
//
// Warps 1 to 3 also look up each token's scales and keys, which would take a short tile's consumers a fifth
// of their time.
#pragma once

#include "fp8/forward_consumer.cuh"
#include "fp8/forward_shared.cuh"
#include "plan/card.hpp"
#include "sm90/query_loader.cuh"

namespace attnbench::kernels::fp8 {

// Counts a share's blocks from the tile's last.
struct Backwards {
  const TileSchedule& schedule;
  int tiles = schedule.tiles;

  __device__ __forceinline__ Tile tile(int index, int block_keys, const Pattern& pattern) const {
    return schedule.tile(index, block_keys, pattern);
  }

  __device__ __forceinline__ Share share(const Tile& of, int group, int block_keys,
                                         const Pattern& pattern) const {
    return schedule.share(of, group, block_keys, pattern).mirrored(of.blocks);
  }
};

template <int kKeys, int kRows, int kPairs, int kStages, typename Ring>
__device__ __forceinline__ void load_block(const CUtensorMap& map, ptx::Corner corner,
                                           sm90::SharedTile<kRows, kPairs>& stage, Ring& ring,
                                           sm90::Cursor<kStages> at) {
  const sm90::SlabMaps maps = slab_maps(map, 2 * kPairs);
  stage.load(maps, corner, ring.claim(at, maps.loaded_bytes(kKeys, kPairs)), ptx::cache_policy(false));
}

// By one thread.
template <typename Shared>
__device__ __forceinline__ void load_blocks(const ForwardParams& params, Shared& shared, const Tile& tile,
                                            sm90::Cursor<Shared::kStages>& at) {
  constexpr int kKeys = Shared::kBlockKeys;
#pragma unroll 1
  for (int step = 0; step < tile.blocks; ++step, at.advance()) {
    const ptx::Corner corner{0, tile.kv_head, first_key_of_step(tile, step, kKeys), tile.batch};
    load_block<kKeys>(params.k, corner, shared.k[at.stage()], shared.k_ring, at);
    if constexpr (!Shared::kPrepared)
      load_block<kKeys>(params.v, corner, shared.v[at.stage()].landed, shared.v_ring, at);
  }
}

inline constexpr int kFactWarps = kTransposingWarps + 1;

// By each of those. Rows past a warpgroup's last whole pack of heads take the token after its last.
template <typename Shared>
__device__ __forceinline__ void stage_facts(const ForwardParams& params, Shared& shared, const Tile& tile,
                                            sm90::Cursor<Shared::kFactStages> at, int warp) {
  if constexpr (!Shared::kPrepared) {
    const int tokens = min(params.schedule.tile_tokens + 1, Shared::kTileRows);
    shared.fact_ring.wait_empty(at);
#pragma unroll 1
    for (int first = warp * kWarpThreads; first < tokens; first += kFactWarps * kWarpThreads) {
      const int index = first + ptx::fresh_lane();
      shared.facts[at.stage()][index] = look_up_token(params, tile, index);
    }
    __syncwarp();
    ptx::mbarrier_arrive_if(shared.fact_ring.full_barrier(at), ptx::fresh_lane() == 0);
  }
}

// By each transposing warp.
template <typename Shared>
__device__ __forceinline__ void transpose_blocks(const ForwardParams& params, Shared& shared,
                                                 const Tile& tile, sm90::Cursor<Shared::kStages>& at,
                                                 int warp) {
  const auto fresh = [&] { return SquareLane{warp, ptx::fresh_lane() & (kWarpThreads - 1)}; };
  // Keys outside their bounds may be NaN, which a weight of zero would not hide.
  if (__builtin_expect(params.pattern.segments.bounds.any(), 0)) {
    shared.v_ring.wait_landed(at);
    shared.v[at.stage()].clear_from(tile.columns.end - first_key_of_step(tile, 0, Shared::kBlockKeys),
                                    fresh());
  }
#pragma unroll 1
  for (int left = uniform(tile.blocks); left > 0; --left, at.advance()) {
    const SquareLane own = fresh();
    shared.v_ring.wait_landed(at);
    shared.v[at.stage()].transpose(own);
    shared.v_ring.finish(at, own.lane);
  }
}

// By one thread.
template <typename Shared>
__device__ __forceinline__ void load_transposed(const ForwardParams& params, Shared& shared, const Tile& tile,
                                                sm90::Cursor<Shared::kStages>& at) {
#pragma unroll 1
  for (int step = 0; step < tile.blocks; ++step, at.advance()) {
    const ptx::Corner corner{first_key_of_step(tile, step, Shared::kBlockKeys) / 2, tile.kv_head, 0,
                             tile.batch};
    load_block<Shared::kValueDim>(params.v, corner, shared.v[at.stage()], shared.v_ring, at);
  }
}

template <typename Shared>
__device__ __forceinline__ void produce(const ForwardParams& params, Shared& shared, int warp, int lane) {
  sm90::Cursor<Shared::kStages> at;
  if (warp == 0) {
    shared.queue.lead(Backwards{params.schedule}, params.pattern.only<0>(), params.tile_counter,
                      Shared::kBlockKeys, lane,
                      [&](const Tile& tile) { load_blocks(params, shared, tile, at); });
  } else if (warp == 1) {
    for (sm90::TileReader tiles(shared.queue, 0); uniform(tiles.blocks()) > 0; tiles.next()) {
      if (ptx::elect_one()) {
        sm90::load_q<Shared::kHeadDim / 2>(params.schedule, tiles.tile(),
                                           slab_maps(params.q, Shared::kHeadDim), shared, {tiles.number()});
      }
      __syncwarp();
      stage_facts(params, shared, tiles.tile(), {tiles.number()}, kTransposingWarps);
    }
  } else if constexpr (!Shared::kPrepared) {
    for (sm90::TileReader tiles(shared.queue, 0); uniform(tiles.blocks()) > 0; tiles.next()) {
      stage_facts(params, shared, tiles.tile(), {tiles.number()}, warp & 1);
      transpose_blocks(params, shared, tiles.tile(), at, warp & 1);
    }
  } else if (warp == 2 && ptx::elect_one()) {
    shared.queue.follow([&](const Tile& tile) { load_transposed(params, shared, tile, at); });
  }
}

template <typename Shared>
__device__ __forceinline__ void set_up(const ForwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane == 0) {
    shared.k_ring.init(1, 4 * Shared::kWarpgroups);
  } else if (warp == 4 && lane == 0) {
    shared.v_ring.init(Shared::kPrepared ? 1 : kTransposingWarps, 4 * Shared::kWarpgroups);
  } else if (warp == 5 && lane == 0) {
    shared.fact_ring.init(kFactWarps, 4 * Shared::kWarpgroups);
  } else if (warp == 2 && lane < Shared::kWarpgroups) {
    shared.q_ring[lane].init(1, 4);
  } else if (warp == 3 && lane == 0) {
    ptx::prefetch_map(params.q);
    ptx::prefetch_map(params.k);
    ptx::prefetch_map(params.v);
    if (params.warp_is_a_box) ptx::prefetch_map(params.o);
  }
  if (kWarpgroupRows % params.schedule.pack.value() != 0) sm90::clear_for_wgmma(shared.q);
  ptx::fence_mbarrier_init();
  __syncthreads();
}

template <typename Variant>
__global__ void __launch_bounds__(ForwardShared<Variant>::Warps::kThreads, Variant::kConfig.ctas_per_sm)
    forward_kernel(const __grid_constant__ ForwardParams params) {
  using Shared = ForwardShared<Variant>;
  Shared& shared = shared_memory<Shared, Variant::kConfig.ctas_per_sm>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  ptx::wait_for_prerequisite();  // the index of the rows, and prepared V
  if (params.out.splits > 1) ptx::launch_dependents();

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
