// How the warps of a Hopper CTA work together: their roles, the rings between them, and ping-pong.
#pragma once

#include "common/shared_memory.cuh"
#include "geometry/fragment.hpp"
#include "ptx/sync.cuh"
#include "ptx/warp.cuh"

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

// Shared-memory stages between one thread that fills them and some warps that drain them.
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

// A CTA is one producer warpgroup, which hands most of its registers to the consumers after it.
//
// With kRoomy the producers keep more than the least, as the scheduler needs for masks and for splits. A
// second producer warpgroup comes last.
template <int kWarpgroups, bool kRoomy, int kCtasPerSm = 1, int kProducers = 1>
struct Roles {
  static constexpr int kThreads = (kWarpgroups + kProducers) * kWarpgroupThreads;
  static constexpr int kLaunchRegisters = smaller(65536 / kCtasPerSm / kThreads / 8 * 8, 248);
  static constexpr bool kScarce = kLaunchRegisters < 248;
  static constexpr int kPool = (kWarpgroups + kProducers) * kLaunchRegisters;
  static constexpr int kConsumerRegisters =
      kScarce ? smaller((kPool - kProducers * (kRoomy ? 40 : 24)) / kWarpgroups / 8 * 8, 248) : 248;
  static constexpr int kProducerRegisters = (kPool - kWarpgroups * kConsumerRegisters) / kProducers / 8 * 8;

  static __device__ __forceinline__ void become_producer() {
    if constexpr (kScarce) ptx::shrink_registers<kProducerRegisters>();
  }

  static __device__ __forceinline__ void become_consumer() {
    if constexpr (kScarce) ptx::grow_registers<kConsumerRegisters>();
  }
};

// A consumer thread's place in its CTA.
struct ConsumerThread {
  int warpgroup;
  int warp;  // within the warpgroup
  int lane;

  // Of its warpgroup's accumulator.
  __device__ __forceinline__ int row(int half) const { return kWarpRows * warp + fragment_row(lane, half); }
  // Of its warpgroup's fours of threads, each of which holds two rows.
  __device__ __forceinline__ int quad() const { return kWarpRows / 2 * warp + lane / 4; }
};

// Consumer warpgroups take turns to issue their products, so that they stay out of phase and one's
// arithmetic runs under another's products. Warpgroup w syncs on named barrier 1 + w, and the one before it
// arrives there.
template <int kWarpgroups>
class PingPong {
 public:
  __device__ __forceinline__ explicit PingPong(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == kWarpgroups - 1) pass_turn();
  }

  __device__ __forceinline__ void wait_turn() const {
    if constexpr (kWarpgroups > 1) ptx::named_sync(1 + warpgroup_, 2 * kWarpgroupThreads);
  }

  __device__ __forceinline__ void pass_turn() const {
    const int next = warpgroup_ == kWarpgroups - 1 ? 0 : warpgroup_ + 1;
    if constexpr (kWarpgroups > 1) ptx::named_arrive(1 + next, 2 * kWarpgroupThreads);
  }

 private:
  int warpgroup_;
};

}  // namespace attnbench::kernels::sm90
