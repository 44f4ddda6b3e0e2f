// A ring of shared-memory stages between one thread that fills them and some warps that drain them.
#pragma once

#include "ptx/barrier.cuh"
#include "ptx/shared.cuh"

namespace attnbench::kernels::sm90 {

// Each party keeps its own cursor, and carries it from tile to tile.
template <int kStages>
struct Cursor {
  uint32_t count = 0;

  __device__ __forceinline__ uint32_t stage() const { return count % kStages; }
  __device__ __forceinline__ uint32_t parity() const { return count / kStages % 2; }
  __device__ __forceinline__ void advance() {
    constexpr bool kWrapsByItself = (kStages & (kStages - 1)) == 0;
    count = !kWrapsByItself && count == 2 * kStages - 1 ? 0 : count + 1;
  }
};

template <int kStages>
struct Ring {
  uint64_t full[kStages];
  uint64_t empty[kStages];

  __device__ __forceinline__ void init(int full_arrivals, int empty_arrivals) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      ptx::mbarrier_init(ptx::shared_address(&full[stage]), full_arrivals);
      ptx::mbarrier_init(ptx::shared_address(&empty[stage]), empty_arrivals);
    }
  }

  __device__ __forceinline__ uint32_t full_barrier(Cursor<kStages> at) const {
    return ptx::shared_address(&full[at.stage()]);
  }

  // Passes at once on the first lap.
  __device__ __forceinline__ void wait_empty(Cursor<kStages> at) const {
    ptx::mbarrier_wait(ptx::shared_address(&empty[at.stage()]), at.parity() ^ 1);
  }

  // Waits for the stage to be free, and returns the barrier on which `bytes` of TMA loads must complete.
  __device__ __forceinline__ uint32_t claim(Cursor<kStages> at, int bytes) const {
    wait_empty(at);
    ptx::mbarrier_arrive_expect(full_barrier(at), bytes);
    return full_barrier(at);
  }

  __device__ __forceinline__ void wait_full(Cursor<kStages> at) const {
    ptx::mbarrier_wait(full_barrier(at), at.parity());
  }

  __device__ __forceinline__ void release_if(Cursor<kStages> at, bool condition) const {
    ptx::mbarrier_arrive_if(ptx::shared_address(&empty[at.stage()]), condition);
  }

  // By a whole warp, which counts as one arrival.
  __device__ __forceinline__ void release(Cursor<kStages>& at, int lane) const {
    release_if(at, lane == 0);
    at.advance();
  }
};

}  // namespace attnbench::kernels::sm90
