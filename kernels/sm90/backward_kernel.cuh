// The Hopper backward kernels: persistent and warp-specialised, on TMA and wgmma.
#pragma once

#include "api/compiled_kernel.hpp"
#include "sm90/backward_consumer.cuh"
#include "sm90/backward_producer.cuh"
#include "sm90/backward_wide.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared>
__device__ __forceinline__ void set_up(const BackwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane == 0) {
    shared.score.ring.init(1, Shared::kConsumerWarps);
    shared.dp.ring.init(1, Shared::kConsumerWarps);
    shared.kept_ring.init(1, Shared::kConsumerWarps);
    shared.exchange_ring.init(4 * Shared::kRowGroups, 4 * Shared::kRowGroups);
  } else if (warp == 2 && lane < 2) {
    const TensorPair& pair = lane == 0 ? params.kept : params.streamed;
    ptx::prefetch_map(pair.score);
    ptx::prefetch_map(pair.dp);
  }
  ptx::fence_mbarrier_init();
  __syncthreads();
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(BackwardShared<Variant>::Warps::kThreads, 1)
    backward_kernel(const __grid_constant__ BackwardParams params) {
  using Shared = BackwardShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  if (params.follows_prepare) {
    ptx::wait_for_prerequisite();
    ptx::launch_dependents();  // the next kernel's blocks move in as these end
  }

  if (warp < 4) {
    Shared::Warps::become_producer();
    produce(params, shared, warp, lane);
    // The stream takes this kernel's end for the end of the one that it overlaps. An idle warp sees to that.
    if (blockIdx.x == 0 && warp == 3) ptx::wait_for_prerequisite();
  } else {
    Shared::Warps::become_consumer();
    const Seat seat{warp / 4 - 1, warp % 4, lane};
    if constexpr (Shared::kMakes == Makes::kDkDvWide) {
      WideConsumer<T, Shared>(params, shared, seat).run();
    } else {
      BackwardConsumer<T, Shared>(params, shared, seat).run();
    }
  }
}

template <typename Variant>
CompiledKernel<BackwardConfig> compile_backward(const char* name) {
  return {name,
          Variant::kConfig,
          BackwardShared<Variant>::Warps::kThreads,
          sizeof(BackwardShared<Variant>),
          {reinterpret_cast<const void*>(backward_kernel<__half, Variant>),
           reinterpret_cast<const void*>(backward_kernel<__nv_bfloat16, Variant>)}};
}

}  // namespace attnbench::kernels::sm90
