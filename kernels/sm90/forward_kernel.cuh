// The Hopper forward kernel: persistent and warp-specialised, on TMA and wgmma.
//
//   Warp 0      draws tiles from a counter, publishes each in the queue, and loads its blocks of K.
//   Warps 1, 2  follow the queue, and load Q and V. None of the three waits behind another's ring.
//   The rest    are consumer warpgroups, which multiply: forward_consumer.cuh.
//
// A loader waits for a stage's "empty" barrier, at which each consumer warp arrives once its wgmma has read
// the stage. Consumers wait for its "full" barrier, which TMA completes.
#pragma once

#include "plan/card.hpp"
#include "sm90/forward_consumer.cuh"
#include "sm90/forward_shared.cuh"
#include "sm90/query_loader.cuh"

namespace attnbench::kernels::sm90 {

template <KeyTensor kWhich, typename Shared>
__device__ __forceinline__ void load_block(const ForwardParams& params, Shared& shared,
                                           const TokenSource& source, const Tile& tile, int block,
                                           Cursor<Shared::kStages> at) {
  const ptx::Corner corner{0, tile.kv_head, tile.first_column(block, Shared::kBlockKeys) - source.first,
                           tile.batch};
  const SlabMaps maps(*source.map, params.trimmed_kv[kWhich], params.last_columns[kWhich]);
  const int bytes =
      maps.loaded_bytes(Shared::kBlockKeys, kWhich == kK ? Shared::kHeadDim : Shared::kValueDim);
  const auto load = [&](auto& stage, Ring<Shared::kStages>& ring) {
    stage.load(maps, corner, ring.claim(at, bytes), ptx::cache_policy(params.kv_leaves_l2_first));
  };
  if constexpr (kWhich == kK) {
    load(shared.k[at.stage()], shared.k_ring);
  } else {
    load(shared.v[at.stage()], shared.v_ring);
  }
}

template <KeyTensor kWhich, typename Shared>
__device__ __forceinline__ void load_blocks(const ForwardParams& params, Shared& shared, const Tile& tile,
                                            Cursor<Shared::kStages>& at) {
  const TokenSource source(params.kv[kWhich], params.bounded, kWhich, tile.batch);
#pragma unroll 1
  for (int block = 0; block < tile.blocks; ++block, at.advance()) {
    load_block<kWhich>(params, shared, source, tile, block, at);
  }
}

// Under a block mask, finding the next tile takes longer than the ring of K lasts, so it has a warp of its
// own, and starts a few blocks before the tile ends.
template <typename Shared>
__device__ __forceinline__ void schedule_sparse(const ForwardParams& params, Shared& shared, int lane) {
  Cursor<1> ending;
  shared.queue.lead(params.schedule, params.pattern.only<Shared::kFeatures>(), params.tile_counter,
                    Shared::kBlockKeys, lane, [&](const Tile&) {
                      ptx::mbarrier_wait(ptx::shared_address(&shared.tile_ending), ending.parity());
                      ending.advance();
                    });
}

// By a whole warp, which finds the live blocks together.
template <KeyTensor kWhich, typename Shared>
__device__ __forceinline__ void load_sparse(const ForwardParams& params, Shared& shared) {
  const Pattern pattern = params.pattern.only<Shared::kFeatures>();
  Cursor<Shared::kStages> at;
  for (TileReader tiles(shared.queue, 0); tiles.blocks() > 0; tiles.next()) {
    const Tile tile = tiles.tile();
    const TokenSource source(params.kv[kWhich], params.bounded, kWhich, tile.batch);
    int ending_from = tile.blocks - tile.blocks / 16 - 3;
#pragma unroll 1
    for (int block = 0; block < tile.blocks;
         block = tiles.after(block, Shared::kBlockKeys, pattern), at.advance()) {
      const bool ending = kWhich == kK && block >= ending_from;
      if (ending) ending_from = tile.blocks;
      if (ptx::elect_one()) {
        if (ending) ptx::mbarrier_arrive(ptx::shared_address(&shared.tile_ending));
        load_block<kWhich>(params, shared, source, tile, block, at);
      }
      __syncwarp();
    }
  }
}

template <typename Shared>
__device__ __forceinline__ void produce(const ForwardParams& params, Shared& shared, int warp, int lane) {
  Cursor<Shared::kStages> at;
  if (warp == 1) {
    const SlabMaps maps(params.q, params.trimmed_q, params.last_columns[kK]);
    if (ptx::elect_one()) {
      Cursor<Shared::kQStages> q_at;
      shared.queue.follow([&](const Tile& tile) {
        load_q<Shared::kHeadDim>(params.schedule, tile, maps, shared, q_at, params.q_leaves_l2_first);
        q_at.advance();
      });
    }
  } else if constexpr (Shared::kSkips) {
    if (warp == 0) schedule_sparse(params, shared, lane);
    if (warp == 2) load_sparse<kV>(params, shared);
    if (warp == 3) load_sparse<kK>(params, shared);
  } else if (warp == 0) {
    shared.queue.lead(params.schedule, params.pattern.only<Shared::kFeatures>(), params.tile_counter,
                      Shared::kBlockKeys, lane,
                      [&](const Tile& tile) { load_blocks<kK>(params, shared, tile, at); });
  } else if (warp == 2 && ptx::elect_one()) {
    shared.queue.follow([&](const Tile& tile) { load_blocks<kV>(params, shared, tile, at); });
  }
}

template <typename Shared>
__device__ __forceinline__ void prefetch_maps(const ForwardParams& params) {
  ptx::prefetch_map(params.q);
  if (params.last_columns[kK] < kSlabColumns) ptx::prefetch_map(params.trimmed_q);
#pragma unroll
  for (int which = kK; which <= kV; ++which) {
    ptx::prefetch_map(params.kv[which]);
    if (params.last_columns[which] < kSlabColumns) ptx::prefetch_map(params.trimmed_kv[which]);
  }
  if constexpr (Shared::kStagedColumns > 0) ptx::prefetch_map(params.staged_o);
}

template <typename Shared>
__device__ __forceinline__ void set_up(const ForwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane < 2) {
    (lane == 0 ? shared.k_ring : shared.v_ring).init(1, Shared::kConsumerWarps);
  } else if (warp == 2 && lane < Shared::kWarpgroups) {
    shared.q_ring[lane].init(1, 4);
  } else if (warp == 3 && lane == 0) {
    if constexpr (Shared::kSkips) ptx::mbarrier_init(ptx::shared_address(&shared.tile_ending), 1);
    if constexpr (Shared::kDrops) shared.dropout_key = params.pattern.dropout_key();
    prefetch_maps<Shared>(params);
  }
  const bool stale_columns =
      last_slab_start(Shared::kHeadDim) + params.last_columns[kK] < round_up(Shared::kHeadDim, 16);
  const bool stale_rows = Shared::kDecode && kWarpgroupRows % params.schedule.pack.value() != 0;
  if (stale_columns || stale_rows) clear_for_wgmma(shared.q);
  if (stale_columns) clear_for_wgmma(shared.k);
  ptx::fence_mbarrier_init();
  __syncthreads();
}

// TMA fetches its map before it asks for data. Meanwhile idle consumers bring a row each to L2.
template <typename T, typename Shared>
__device__ __forceinline__ void prefetch_first_tile(const ForwardParams& params, int index) {
  const Tile tile = params.schedule.tile(blockIdx.x, Shared::kBlockKeys, params.pattern.only<0>());
  const auto prefetch = [&](const attnbench_tensor& tensor, int channels, int head, int token) {
    const T* row = row_of<T>(tensor, tile.batch, head, token);
#pragma unroll
    for (int column = 0; column < Shared::kHeadDim; column += kSlabColumns) {
      if (column < channels) ptx::prefetch_line(row + column);
    }
  };
  if (const int key = tile.columns.begin + index; index < kWarpgroupThreads && key < tile.columns.end) {
    prefetch(params.unmapped.k, params.unmapped.head_dim, tile.kv_head, key);
    prefetch(params.unmapped.v, params.out.value_dim, tile.kv_head, key);
  }
  const TileRow query = params.schedule.row<true>(tile, 0, index);
  if (query.exists) prefetch(params.unmapped.q, params.unmapped.head_dim, query.head, query.token);
  __syncwarp();
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(ForwardShared<Variant>::Warps::kThreads, Variant::kConfig.ctas_per_sm)
    forward_kernel(const __grid_constant__ ForwardParams params) {
  using Shared = ForwardShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  ptx::wait_for_prerequisite();  // the index of the rows
  if constexpr (Shared::kDecode) ptx::launch_dependents();

  if (warp < 4) {
    Shared::Warps::become_producer();
    produce(params, shared, warp, lane);
  } else {
    Shared::Warps::become_consumer();
    if constexpr (Shared::kDecode) prefetch_first_tile<T, Shared>(params, threadIdx.x - kWarpgroupThreads);
    ForwardConsumer<T, Shared>(params, shared, {warp / 4 - 1, warp % 4, lane}).run();
  }
}

template <typename Variant>
CompiledKernel<ForwardConfig> compile_forward(const char* name) {
  return {name,
          Variant::kConfig,
          ForwardShared<Variant>::Warps::kThreads,
          sizeof(ForwardShared<Variant>),
          {reinterpret_cast<const void*>(forward_kernel<__half, Variant>),
           reinterpret_cast<const void*>(forward_kernel<__nv_bfloat16, Variant>)}};
}

}  // namespace attnbench::kernels::sm90
