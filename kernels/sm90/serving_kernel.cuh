// The Hopper kernel for serving batches and paged or e4m3 caches. It has the forward kernel's consumers, and
// takes its tiles from the batch's schedule, which they work out first.
//
//   Warp 0      draws tiles after the first ones, and publishes each in the queue.
//   Warps 1, 2  load K, and Q and V: cache_loader.cuh.
//   Warp 3      finishes each block that has landed. Widening e4m3 takes the last warpgroup instead, unless
//               the tile has few rows: few_rows.cuh.
#pragma once

#include "plan/card.hpp"
#include "sm90/few_rows.cuh"
#include "sm90/forward_consumer.cuh"
#include "sm90/request_rows.cuh"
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
  static constexpr bool kBackwards = false;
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
  mask_request_rows(params, tile, thread, scores, first_key);
}

template <typename T, typename Shared, int kCount>
__device__ __forceinline__ void store_output(const ServingParams& params, Shared& shared,
                                             const serving::RequestTile& tile, ConsumerThread thread,
                                             float (&o)[kCount], const OnlineSoftmax& softmax) {
  if constexpr (Shared::kStagedColumns == 0) {
    serving::store_rows<T, false>(params, tile, thread.warpgroup, kWarpRows * thread.warp, o, softmax,
                                  thread.lane);
  } else {
    thread.lane = ptx::fresh_lane() & (kWarpThreads - 1);
    store_request_rows<T, 1>(params, tile, thread, o, softmax, shared.o[4 * thread.warpgroup + thread.warp]);
  }
  __syncwarp();
}

template <typename Shared>
__device__ __forceinline__ void load_queries_and_values(const ServingParams& params, Shared& shared) {
  uint32_t loaded_queries = 0;
  Cursor<Shared::kStages> at;
  for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    load_queries<Shared::kHeadDim>(params, params.q_map, shared, tile, loaded_queries);
    load_values<Shared::kShallowValues>(params, shared, tile, at);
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

template <typename T, typename Variant>
__global__ void __launch_bounds__(ServingShared<Variant>::Warps::kThreads, 1)
    serving_kernel(const __grid_constant__ ServingParams params) {
  using Shared = ServingShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up_serving<Shared::kFinishingWarps>(params, shared, warp, lane);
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
