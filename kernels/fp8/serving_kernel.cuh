// Serving batches and paged caches on FP8 tensor cores. It has the forward kernel's consumers, and the
// schedule of the 16-bit serving kernel.
//
//   Warp 0      draws tiles after the first ones: sm90/serving_producer.cuh.
//   Warp 1      loads K and V, from a tile's last block to its first.
//   Warps 2, 3  transpose each block of V where it has landed. Warp 2 also loads Q.
//   The rest    are consumer warpgroups: forward_consumer.cuh.
#pragma once

#include "fp8/forward_consumer.cuh"
#include "fp8/request_rows.cuh"
#include "fp8/serving_params.hpp"
#include "fp8/value_tile.cuh"
#include "plan/card.hpp"
#include "sm90/serving_producer.cuh"

namespace attnbench::kernels::fp8 {

template <typename Variant>
struct ServingShared {
  using Params = sm90::ServingParams;
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kBlockKeys = Variant::kConfig.block_keys;
  static constexpr int kStages = Variant::kConfig.stages;
  static constexpr int kQStages = Variant::kConfig.q_stages;
  static constexpr int kEarlyWeights = Variant::kConfig.early_weights;
  static constexpr bool kCapped = Variant::kConfig.features == kSoftcap;
  static constexpr bool kPingPong = false;
  static constexpr bool kStagesFacts = false;
  static constexpr bool kLoadsEveryQ = false;
  static constexpr bool kQuantised = true;
  static constexpr bool kBackwards = true;
  static constexpr bool kTakesFewRows = false;

  // Roomy producers gather faster, but three consumers with a wide O cannot spare the registers.
  using Warps = sm90::Roles<kWarpgroups, (kWarpgroups < 3 || kValueDim < 128)>;
  using Queue = sm90::ServingQueue<kWarpgroups, kStages>;
  using QTile = sm90::SharedTile<kWarpgroupRows, kHeadDim / 2>;  // a column is a pair of elements
  using KTile = sm90::CacheTile<kBlockKeys, kHeadDim, sm90::Stored::kE4m3>;
  using VTile = ValueTile<kBlockKeys, kValueDim>;

  QTile q[kWarpgroups][kQStages];
  KTile k[kStages];
  VTile v[kStages];
  typename LongSum<kValueDim / 2>::Staging o[4 * kWarpgroups];
  Flushed flushed[kWarpgroups][kWarpgroupThreads / 4];
  Queue queue;

  sm90::Ring<kQStages> q_ring[kWarpgroups];  // filled by TMA, released by each of the warpgroup's warps
  sm90::LandingRing<kStages> k_ring;         // finished by the transposing warps
  sm90::LandingRing<kStages> v_ring;
  uint64_t tile_ending;
  serving::SharedSchedule<sm90::kSchedulingWarps> schedule;

  __device__ __forceinline__ RequestRows rows_of(const Params& params, uint32_t number,
                                                 sm90::ConsumerThread thread) const {
    return {params, queue.numbered(number).tile, thread};
  }
};

template <typename Shared>
__device__ __forceinline__ void load_cache(const sm90::ServingParams& params, Shared& shared, int lane) {
  sm90::Cursor<Shared::kStages> at;
  sm90::for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    const int ending = tile.blocks - 1 - sm90::ending_step(tile, lane);
    Shared::KTile::template for_each_load<false, true>(params, tile, [&](int block, auto load) {
      ptx::mbarrier_arrive_if(ptx::shared_address(&shared.tile_ending), block == ending);
      load(shared.k[at.stage()], sm90::kK, shared.k_ring, at);
      load(shared.v[at.stage()].landed, sm90::kV, shared.v_ring, at);
      at.advance();
    });
  });
}

// By each transposing warp. K passes through them for the fence that a gathered block needs.
template <typename Shared>
__device__ __forceinline__ void finish_cache(const sm90::ServingParams& params, Shared& shared, int warp) {
  const auto fresh = [&] { return SquareLane{warp, ptx::fresh_lane() & (kWarpThreads - 1)}; };
  uint32_t loaded_queries = 0;
  sm90::Cursor<Shared::kStages> at;
  sm90::for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    if (warp == 0) {
      sm90::load_queries<Shared::kHeadDim / 2>(params, slab_maps(params.q_map, Shared::kHeadDim), shared,
                                               tile, loaded_queries);
    }
    int keys = uniform(Shared::KTile::keys_of(tile, tile.blocks - 1));
#pragma unroll 1
    for (int left = uniform(tile.blocks); left > 0; --left, at.advance()) {
      shared.k_ring.wait_landed(at);
      shared.k_ring.finish(at, fresh().lane);
      shared.v_ring.wait_landed(at);
      // Slots past the last key may be NaN, which a weight of zero would not hide.
      if (keys < Shared::kBlockKeys) shared.v[at.stage()].clear_from(keys, fresh());
      keys = Shared::kBlockKeys;
      const SquareLane own = fresh();
      shared.v[at.stage()].transpose(own);
      shared.v_ring.finish(at, own.lane);
    }
  });
}

template <typename Variant>
__global__ void __launch_bounds__(ServingShared<Variant>::Warps::kThreads, 1)
    serving_kernel(const __grid_constant__ sm90::ServingParams params) {
  using Shared = ServingShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  sm90::set_up_serving<kTransposingWarps>(params, shared, warp, lane);
  if (warp >= 4) sm90::start_tiles<Shared::kWarpgroups, 1>(params, shared, warp - 4);

  if (warp < 4) {
    Shared::Warps::become_producer();
    if (warp == 0) {
      sm90::draw_tiles<Shared::kWarpgroups, 1>(params, shared);
    } else if (warp == 1) {
      load_cache(params, shared, lane);
    } else {
      finish_cache(params, shared, warp & 1);
    }
  } else {
    Shared::Warps::become_consumer();
    ForwardConsumer<Shared>(params, shared, {warp / 4 - 1, warp % 4, lane}).run();
  }
}

template <typename Variant>
CompiledKernel<ServingConfig> compile_serving(const char* name) {
  CompiledKernel<ServingConfig> kernel{
      name, Variant::kConfig, ServingShared<Variant>::Warps::kThreads, sizeof(ServingShared<Variant>), {}};
  kernel.entry[ATTNBENCH_E4M3] = reinterpret_cast<const void*>(serving_kernel<Variant>);
  return kernel;
}

}  // namespace attnbench::kernels::fp8
