// A ring whose stages some warps finish between their loading and their use.
#pragma once

#include "sm90/pipeline.cuh"

namespace attnbench::kernels::sm90 {

// Copies complete a stage's "landed" barrier. The finishing warps wait for that, and arrive at "full".
template <int kStages>
struct LandingRing : Ring<kStages> {
  uint64_t landed[kStages];

  __device__ __forceinline__ void init(int finishing_warps, int consumer_warps, bool gathered = false) {
    Ring<kStages>::init(finishing_warps, consumer_warps);
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage)
      ptx::mbarrier_init(ptx::shared_address(&landed[stage]), gathered ? kWarpThreads : 1);
  }

  __device__ __forceinline__ uint32_t landed_barrier(Cursor<kStages> at) const {
    return ptx::shared_address(&landed[at.stage()]);
  }

  // Waits for the stage to be free, and returns the barrier on which `bytes` of TMA loads must complete.
  __device__ __forceinline__ uint32_t claim(Cursor<kStages> at, int bytes) const {
    this->wait_empty(at);
    ptx::mbarrier_arrive_expect(landed_barrier(at), bytes);
    return landed_barrier(at);
  }

  __device__ __forceinline__ void wait_landed(Cursor<kStages> at) const {
    ptx::mbarrier_wait(landed_barrier(at), at.parity());
  }

  // By a finishing warp, after its writes to the stage.
  __device__ __forceinline__ void finish(Cursor<kStages> at, int lane) const {
    ptx::fence_async_shared();
    __syncwarp();
    ptx::mbarrier_arrive_if(this->full_barrier(at), lane == 0);
  }

  // By a finishing warp, for a block that stays as it lands.
  __device__ __forceinline__ void pass_on(Cursor<kStages> at, int lane) const {
    wait_landed(at);
    ptx::mbarrier_arrive_if(this->full_barrier(at), lane == 0);
  }
};

}  // namespace attnbench::kernels::sm90
