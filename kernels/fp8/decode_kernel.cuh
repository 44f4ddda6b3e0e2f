// Few queries against an e4m3 cache, which stays as it lands and is widened in registers:
// decode_consumer.cuh.
//
//   Warp 0      draws tiles after the first ones: sm90/serving_producer.cuh.
//   Warps 1, 2  load K and V.
//   The rest    are consumer warpgroups, which wait for a stage to land, and release it.
#pragma once

#include "fp8/decode_consumer.cuh"
#include "plan/card.hpp"
#include "sm90/serving_producer.cuh"

namespace attnbench::kernels::fp8 {

template <typename Variant>
struct DecodeShared {
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr int kRows = Variant::kConfig.rows;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kStages = Variant::kConfig.stages;
  static constexpr bool kMla = Variant::kConfig.mla;
  static constexpr int kCtasPerSm = Variant::kConfig.ctas_per_sm;
  static constexpr int kBlockKeys = kDecodeKeys;
  static constexpr bool kQuantised = true;
  static constexpr bool kBackwards = false;
  static constexpr bool kTakesFewRows = false;

  using Warps = sm90::Roles<kWarpgroups, true, kCtasPerSm>;
  using Queue = sm90::ServingQueue<1, kStages>;
  using KTile = sm90::CacheTile<kBlockKeys, kHeadDim, sm90::Stored::kE4m3>;
  using VTile = sm90::CacheTile<kBlockKeys, kValueDim, sm90::Stored::kE4m3>;

  KTile k[kStages];
  [[no_unique_address]] Optional<!kMla, VTile[kStages]> v;
  sm90::SharedTile<kRows, kHeadDim> q;
  sm90::SharedTile<kRows, kBlockKeys> p;
  [[no_unique_address]] Optional<(kWarpgroups > 1), Vector<float>[2][kRows / 16][kWarpgroupThreads]> traded;
  QueryRows<kRows> rows;
  Queue queue;

  sm90::LandingRing<kStages> k_ring;
  sm90::LandingRing<kStages> v_ring;
  uint64_t tile_ending;
  serving::SharedSchedule<4 * kWarpgroups> schedule;

  __device__ __forceinline__ sm90::LandingRing<kStages>& value_ring() { return kMla ? k_ring : v_ring; }

  __device__ __forceinline__ const auto& values(sm90::Cursor<kStages> at) const {
    if constexpr (kMla) {
      return k[at.stage()];
    } else {
      return v[at.stage()];
    }
  }
};

template <typename Shared>
__device__ __forceinline__ void set_up(const sm90::ServingParams& params, Shared& shared, int warp,
                                       int lane) {
  if (warp == 4) {
    sm90::prefetch_tables(params, lane);
  } else if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane < 2) {
    (lane == 0 ? shared.k_ring : shared.v_ring).init(1, 4 * Shared::kWarpgroups, params.box_keys == 0);
  } else if (warp == 3 && lane == 0) {
    ptx::mbarrier_init(ptx::shared_address(&shared.tile_ending), 1);
    if (params.box_keys != 0) ptx::prefetch_map(params.kv_map[sm90::kK]);
    if (params.box_keys != 0 && !Shared::kMla) ptx::prefetch_map(params.kv_map[sm90::kV]);
  }
  ptx::fence_mbarrier_init();
  __syncthreads();
}

// By a whole warp: brings a tile's Q to L2, which the consumers ask for only as they start it.
template <int kRows>
__device__ __forceinline__ void prefetch_queries(const sm90::ServingParams& params,
                                                 const serving::RequestTile& tile) {
  constexpr int kLineBytes = 128;
#pragma unroll 1
  for (int index = ptx::fresh_lane(); index < kRows; index += kWarpThreads) {
    const TileRow row = params.schedule.tiler.row(tile, 0, index);
    const int element_bytes = params.quantised_q ? 1 : 2;
    const auto* data = static_cast<const uint8_t*>(params.q.data);
    const uint8_t* first =
        data + element_bytes * (row_of<uint8_t>(params.q, tile.batch, row.head, row.token) - data);
    const int bytes = row.exists ? element_bytes * params.kv[sm90::kK].channels : 0;
#pragma unroll 1
    for (int byte = 0; byte < bytes; byte += kLineBytes) ptx::prefetch_line(first + byte);
  }
  __syncwarp();
}

template <typename Shared>
__device__ __forceinline__ void load_values(const sm90::ServingParams& params, Shared& shared) {
  sm90::Cursor<Shared::kStages> at;
  sm90::for_each_tile(shared.queue, [&](const serving::RequestTile& tile) {
    prefetch_queries<Shared::kRows>(params, tile);
    sm90::load_values<false>(params, shared, tile, at);
  });
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(DecodeShared<Variant>::Warps::kThreads, DecodeShared<Variant>::kCtasPerSm)
    decode_kernel(const __grid_constant__ sm90::ServingParams params) {
  using Shared = DecodeShared<Variant>;
  Shared& shared = shared_memory<Shared, Shared::kCtasPerSm>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  if (warp >= 4) sm90::start_tiles<1, 1>(params, shared, warp - 4);

  if (warp < 4) {
    Shared::Warps::become_producer();
    if (warp == 0) {
      sm90::draw_tiles<1, 1>(params, shared);
    } else if (warp == 1) {
      sm90::load_keys(params, shared, lane);
    } else if constexpr (!Shared::kMla) {
      if (warp == 2) load_values(params, shared);
    }
  } else {
    Shared::Warps::become_consumer();
    DecodeConsumer<T, Shared>(params, shared, {Shared::kWarpgroups > 1 ? warp / 4 - 1 : 0, warp & 3, lane})
        .run();
  }
}

template <typename Variant>
CompiledKernel<DecodeConfig> compile_decode(const char* name) {
  CompiledKernel<DecodeConfig> kernel{
      name, Variant::kConfig, DecodeShared<Variant>::Warps::kThreads, sizeof(DecodeShared<Variant>), {}};
  kernel.entry[ATTNBENCH_F16] = reinterpret_cast<const void*>(decode_kernel<__half, Variant>);
  kernel.entry[ATTNBENCH_BF16] = reinterpret_cast<const void*>(decode_kernel<__nv_bfloat16, Variant>);
  kernel.entry[ATTNBENCH_E4M3] = kernel.entry[ATTNBENCH_BF16];  // which is its output's type
  return kernel;
}

}  // namespace attnbench::kernels::fp8
