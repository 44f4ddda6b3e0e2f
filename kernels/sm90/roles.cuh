// A Hopper block is one producer warpgroup, which hands most of its registers to the consumers after it.
#pragma once

#include "common/shared_memory.cuh"
#include "ptx/barrier.cuh"
#include "ptx/control.cuh"

namespace attnbench::kernels::sm90 {

// The scheduler needs more than a warp's least registers for patterns, and for the splits of a kernel that
// shares its multiprocessor.
template <int kWarpgroups, bool kPatterned, int kResident = 1>
struct Roles {
  static constexpr int kThreads = (kWarpgroups + 1) * kWarpgroupThreads;
  static constexpr int kLaunchRegisters = smaller(65536 / kResident / kThreads / 8 * 8, 248);
  static constexpr bool kScarce = kLaunchRegisters < 248;
  static constexpr int kPool = (kWarpgroups + 1) * kLaunchRegisters;
  static constexpr int kConsumerRegisters =
      kScarce ? (kPool - (kPatterned || kResident > 1 ? 40 : 24)) / kWarpgroups / 8 * 8 : 248;
  static constexpr int kProducerRegisters = kPool - kWarpgroups * kConsumerRegisters;

  static __device__ __forceinline__ void become_producer() {
    if constexpr (kScarce) ptx::shrink_registers<kProducerRegisters>();
  }

  static __device__ __forceinline__ void become_consumer() {
    if constexpr (kScarce) ptx::grow_registers<kConsumerRegisters>();
  }
};

// A consumer thread's place in its block.
struct Seat {
  int warpgroup;
  int warp;  // within the warpgroup
  int lane;
};

// Consumer warpgroups take turns to issue their products, so that they stay out of phase and one's
// arithmetic runs under another's products. Warpgroup w syncs on named barrier 1 + w, and the one before it
// arrives there.
template <int kWarpgroups>
class Turns {
 public:
  __device__ __forceinline__ explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == kWarpgroups - 1) pass();
  }

  __device__ __forceinline__ void take() const {
    if constexpr (kWarpgroups > 1) ptx::named_sync(1 + warpgroup_, 2 * kWarpgroupThreads);
  }

  __device__ __forceinline__ void pass() const {
    const int next = warpgroup_ == kWarpgroups - 1 ? 0 : warpgroup_ + 1;
    if constexpr (kWarpgroups > 1) ptx::named_arrive(1 + next, 2 * kWarpgroupThreads);
  }

 private:
  int warpgroup_;
};

}  // namespace attnbench::kernels::sm90
