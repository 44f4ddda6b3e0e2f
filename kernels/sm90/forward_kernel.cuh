// The Hopper forward kernel: persistent and warp-specialised, on TMA and wgmma.
#pragma once

#include "api/compiled_kernel.hpp"
#include "sm90/forward_consumer.cuh"
#include "sm90/forward_producer.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared>
__device__ __forceinline__ void set_up(const ForwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane < 2) {
    (lane == 0 ? shared.k_ring : shared.v_ring).init(1, Shared::kConsumerWarps);
  } else if (warp == 2 && lane < Shared::kWarpgroups) {
    shared.q_ring[lane].init(1, 4);
  } else if (warp == 3 && lane == 0) {
    if constexpr (Shared::kPatterned) ptx::mbarrier_init(ptx::shared_address(&shared.tile_ending), 1);
    ptx::prefetch_map(params.q);
    ptx::prefetch_map(params.k);
    ptx::prefetch_map(params.v);
    if constexpr (Shared::kStagedColumns > 0) ptx::prefetch_map(params.staged_o);
  }
  if (Shared::kDecode && kWarpgroupRows % params.schedule.pack.value() != 0) {
    // TMA leaves the rows past the last whole pack alone. Stale NaNs there would force the slow softmax.
    uint4* q = reinterpret_cast<uint4*>(shared.q);
    for (int i = threadIdx.x; i < sizeof(shared.q) / sizeof(uint4); i += blockDim.x) q[i] = {};
    ptx::fence_async_shared();
  }
  ptx::fence_mbarrier_init();
  __syncthreads();
}

// TMA fetches its map before it asks for data. Meanwhile the idle consumers, a row each, bring the data to
// L2.
template <typename T, typename Shared>
__device__ __forceinline__ void prefetch_first_tile(const ForwardParams& params, int index) {
  const Tile tile = params.schedule.tile(blockIdx.x, Shared::kBlockKeys, params.pattern.band);
  const auto prefetch = [&](const attnbench_tensor& tensor, int head, int token) {
    const T* row = row_of<T>(tensor, tile.batch, head, token);
#pragma unroll
    for (int column = 0; column < Shared::kHeadDim; column += kSlabColumns) {
      if (column < params.out.head_dim) ptx::prefetch_line(row + column);
    }
  };
  if (const int key = tile.columns.begin + index; key < tile.columns.end) {
    prefetch(params.unmapped.k, tile.kv_head, key);
    prefetch(params.unmapped.v, tile.kv_head, key);
  }
  const TileRow query = params.schedule.row<true>(tile, 0, index);
  if (query.exists) prefetch(params.unmapped.q, query.head, query.token);
  __syncwarp();
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(ForwardShared<Variant>::Warps::kThreads, Variant::kConfig.resident)
    forward_kernel(const __grid_constant__ ForwardParams params) {
  using Shared = ForwardShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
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
