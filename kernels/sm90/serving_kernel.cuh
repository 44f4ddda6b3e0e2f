// The Hopper kernel for serving batches and paged or e4m3 caches. It has the forward kernel's consumers, and
// takes its tiles from the batch's schedule, which they work out first.
//
//   Warp 0      draws tiles after the first ones, and publishes each in the queue.
//   Warps 1, 2  load K, and Q and V: cache_loader.cuh.
//   Warp 3      finishes each block that has landed. Widening e4m3 takes the last warpgroup instead, unless
//               the tile has few rows: few_rows.cuh.
#pragma once

#include "plan/card.hpp"
#include "serving/store.cuh"
#include "sm90/few_rows.cuh"
#include "sm90/forward_consumer.cuh"
#include "sm90/serving_producer.cuh"

namespace attnbench::kernels::sm90 {

template <typename Variant>
struct ServingShared {
  using Params = ServingParams;
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kBlockKeys = Variant::kConfig.block_keys;
  static constexpr int kStages = Variant::kConfig.stages;
  static constexpr bool kShallowValues = Variant::kConfig.shallow_values;
  static constexpr int kQStages = Variant::kConfig.q_stages;
  static constexpr int kEarlyWeights = Variant::kConfig.early_weights;
  static constexpr bool kPingPong = Variant::kConfig.ping_pong;
  static constexpr bool kQuantised = Variant::kConfig.quantised;
  static constexpr int kStagedColumns = Variant::kConfig.staged_columns;
  static constexpr bool kScoreOptions = true;
  static constexpr bool kPolynomialCap = false;
  static constexpr bool kIntegerMax = false;
  static constexpr bool kSkips = false;
  static constexpr bool kDrops = false;

  // Of V and the weights. e4m3 widens to f16 in a quarter of the instructions that bf16 takes.
  template <typename T>
  using Value = std::conditional_t<kQuantised, __half, T>;

  static constexpr bool kTakesFewRows = kQuantised && kBlockKeys == 4 * kWarpgroups * kWarpRows;
  static constexpr int kFinishingWarps = kQuantised ? 4 : 1;
  using Warps = Roles<kWarpgroups, true, 1, kQuantised ? 2 : 1>;
  using Queue = ServingQueue<kWarpgroups, kStages>;
  using QTile = SharedTile<kWarpgroupRows, kHeadDim>;
  static constexpr Stored kStored = kQuantised ? Stored::kWidened : Stored::k16Bit;
  using KTile = CacheTile<kBlockKeys, kHeadDim, kStored>;
  using VTile = CacheTile<kBlockKeys, kValueDim, kStored>;

  QTile q[kWarpgroups][kQStages];
  KTile k[kStages];
  VTile v[kStages];
  [[no_unique_address]] Optional<(kStagedColumns > 0),
                                 SharedTile<kWarpRows, larger(kStagedColumns, 1)>[4 * kWarpgroups]>
      o;
  Queue queue;

  Ring<kQStages> q_ring[kWarpgroups];  // filled by TMA, released by each of the warpgroup's warps
  LandingRing<kStages> k_ring;         // released by every consumer warp
  LandingRing<kStages> v_ring;
  uint64_t tile_ending;
  serving::SharedSchedule<kSchedulingWarps> schedule;
};

template <typename Shared>
__device__ __forceinline__ Pattern kernel_pattern(const ServingParams& /*params*/) {
  return {};
}

template <typename Shared>
__device__ __forceinline__ ScoreScale tile_scale(const ServingParams& params,
                                                 const serving::RequestTile& tile) {
  return Shared::kQuantised ? params.out.scale.times(tile.score_scale) : params.out.scale;
}

template <typename Shared>
__device__ __forceinline__ void prepare_masks(const ServingParams& /*params*/, Shared& /*shared*/,
                                              const serving::RequestTile& /*tile*/,
                                              ConsumerThread /*thread*/) {}

template <typename Shared, int kCount>
__device__ __forceinline__ void mask_queries(const ServingParams& params, const Shared& /*shared*/,
                                             const serving::RequestTile& tile, ConsumerThread thread,
                                             float (&scores)[kCount], int first_key) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    hide_scores(scores, half,
                params.schedule.tiler.visible(tile, thread.warpgroup, thread.row(half), first_key),
                thread.lane);
  }
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_output(const ServingParams& params, Shared& shared,
                                             const serving::RequestTile& tile, ConsumerThread thread,
                                             float (&o)[kCount], const OnlineSoftmax& softmax) {
  const int first_row = kWarpRows * thread.warp;
  if constexpr (Shared::kStagedColumns == 0) {
    serving::store_rows<T, false>(params, tile, thread.warpgroup, first_row, o, softmax, thread.lane);
  } else {
    serving::store_rows<T, false>(params, tile, thread.warpgroup, first_row, o, softmax, thread.lane, [&] {
      const int lane = ptx::fresh_lane();
      const TileRow row = params.schedule.tiler.row(tile, thread.warpgroup, first_row + lane / 2);
      store_through(o, shared.o[4 * thread.warpgroup + thread.warp],
                    row_of<T>(params.out.o, tile.batch, row.head, row.token),
                    row.exists ? params.out.value_dim : 0, lane);
    });
  }
  __syncwarp();
}

// By a whole warp. A warpgroup without rows gets no Q, so each has its own cursor: `loaded` holds their
// counts, a byte each.
template <typename Shared>
__device__ __forceinline__ void load_queries(const ServingParams& params, Shared& shared,
                                             const serving::RequestTile& tile, uint32_t& loaded) {
  const serving::Tiler& tiler = params.schedule.tiler;
  const int bytes = tile_bytes(tiler.group_tokens() * tiler.shape.pack.value(), Shared::kHeadDim);
  const auto corner = [&](int warpgroup) {
    return ptx::Corner{0, tile.head, tiler.first_token(tile, warpgroup), tile.batch};
  };
  const auto has_rows = [&](int warpgroup) { return uniform(tiler.tokens(tile, warpgroup).size()) > 0; };
  if (Shared::kQStages == 1 && loaded != 0) {
    // The buffer is busy until an earlier tile ends. Meanwhile, bring Q as far as L2.
#pragma unroll 1
    for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
      if (has_rows(warpgroup) && ptx::elect_one())
        prefetch_tile<Shared::kHeadDim>(params.q_map, corner(warpgroup));
      __syncwarp();
    }
  }
#pragma unroll 1
  for (int warpgroup = 0; warpgroup < Shared::kWarpgroups; ++warpgroup) {
    if (!has_rows(warpgroup)) continue;
    const Cursor<Shared::kQStages> at{loaded >> 8 * warpgroup};
    loaded = (loaded + (1 << 8 * warpgroup)) & 0x7F7F7F;
    shared.q_ring[warpgroup].wait_empty(at);
    if (ptx::elect_one()) {
      const uint32_t barrier = shared.q_ring[warpgroup].full_barrier(at);
      ptx::mbarrier_arrive_expect(barrier, bytes);
      shared.q[warpgroup][at.stage()].load(params.q_map, corner(warpgroup), barrier, ptx::cache_policy(true));
    }
    __syncwarp();
  }
}

template <typename Shared>
__device__ __forceinline__ void load_queries_and_values(const ServingParams& params, Shared& shared) {
  uint32_t loaded_queries = 0;
  Cursor<Shared::kStages> at;
  for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    load_queries(params, shared, tile, loaded_queries);
    Shared::VTile::template load<Shared::kShallowValues>(shared.v, params, kV, tile, shared.v_ring, at,
                                                         [](int) {});
  });
}

template <typename T, typename Shared>
__device__ __forceinline__ void finish_blocks(Shared& shared, int warp, int lane) {
  using Value = typename Shared::template Value<T>;
  constexpr int kWarps = Shared::kFinishingWarps;
  Cursor<Shared::kStages> at;
  for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    const int blocks = uniform(tile.blocks);
    const bool few_rows = Shared::kTakesFewRows && uniform(tile.few_rows);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, at.advance()) {
      if (few_rows) {
        shared.k_ring.pass_on(at, lane);
        shared.v_ring.pass_on(at, lane);
      } else {
        shared.k[at.stage()].template finish<T, kWarps>(tile, block, false, shared.k_ring, at, warp, lane);
        shared.v[at.stage()].template finish<Value, kWarps>(tile, block, true, shared.v_ring, at, warp, lane);
      }
    }
  });
}

// Turns would only make a warpgroup without rows hold up the other.
__device__ __forceinline__ bool takes_turns(const ServingParams& /*params*/,
                                            const serving::RequestTile& tile) {
  return !uniform(tile.alone);
}

// By a consumer warpgroup without a share, whose O is free. Returns whether it has seen to the tile's blocks.
template <typename T, typename Shared>
__device__ __forceinline__ bool stand_by(const ServingParams& params, Shared& shared,
                                         const serving::RequestTile& tile, ConsumerThread thread,
                                         float (&o)[Shared::kValueDim / 2], Cursor<Shared::kQStages>& q_at,
                                         Cursor<Shared::kStages>& k_at, Cursor<Shared::kStages>& v_at) {
  if constexpr (Shared::kTakesFewRows) {
    if (uniform(tile.few_rows)) {
      thread.lane =
          ptx::fresh_lane() & (kWarpThreads - 1);  // keeps its addresses out of the other tiles' registers
      FewRows<T, Shared>(params, shared, tile, thread, o).run(q_at, k_at, v_at);
      return true;
    }
  }
  return false;
}

template <typename Shared>
__device__ __forceinline__ void set_up(const ServingParams& params, Shared& shared, int warp, int lane) {
  if (warp == 4) {
    prefetch_tables(params, lane);
  } else if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane == 0) {
    shared.k_ring.init(Shared::kFinishingWarps, 4 * Shared::kWarpgroups, params.box_keys == 0);
    shared.v_ring.init(Shared::kFinishingWarps, 4 * Shared::kWarpgroups, params.box_keys == 0);
  } else if (warp == 2 && lane < Shared::kWarpgroups) {
    shared.q_ring[lane].init(1, 4);
  } else if (warp == 3 && lane == 0) {
    ptx::mbarrier_init(ptx::shared_address(&shared.tile_ending), 1);
    ptx::prefetch_map(params.q_map);
    if (params.box_keys != 0) ptx::prefetch_map(params.kv_map[kK]);
    if (params.box_keys != 0) ptx::prefetch_map(params.kv_map[kV]);
  }
  if (kWarpgroupRows % params.schedule.tiler.shape.pack.value() != 0) clear_for_wgmma(shared.q);
  ptx::fence_mbarrier_init();
  __syncthreads();
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(ServingShared<Variant>::Warps::kThreads, 1)
    serving_kernel(const __grid_constant__ ServingParams params) {
  using Shared = ServingShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  if (warp >= 4) start_tiles<Shared::kWarpgroups, 1>(params, shared, warp - 4);

  constexpr int kFirstWideningWarp = 4 * (Shared::kWarpgroups + 1);
  if (warp < 4) {
    Shared::Warps::become_producer();
    if (warp == 0) {
      draw_tiles<Shared::kWarpgroups, 1>(params, shared);
    } else if (warp == 1) {
      load_keys(params, shared, lane);
    } else if (warp == 2) {
      load_queries_and_values(params, shared);
    } else if constexpr (!Shared::kQuantised) {
      finish_blocks<T>(shared, 0, lane);
    }
  } else if (Shared::kQuantised && warp >= kFirstWideningWarp) {
    Shared::Warps::become_producer();
    finish_blocks<T>(shared, warp - kFirstWideningWarp, lane);
  } else {
    Shared::Warps::become_consumer();
    ForwardConsumer<T, Shared>(params, shared, {warp / 4 - 1, warp % 4, lane}).run();
  }
}

template <typename Variant>
CompiledKernel<ServingConfig> compile_serving(const char* name) {
  return {name,
          Variant::kConfig,
          ServingShared<Variant>::Warps::kThreads,
          sizeof(ServingShared<Variant>),
          {reinterpret_cast<const void*>(serving_kernel<__half, Variant>),
           reinterpret_cast<const void*>(serving_kernel<__nv_bfloat16, Variant>)}};
}

}  // namespace attnbench::kernels::sm90
