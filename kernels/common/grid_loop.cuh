// Grid-stride loops, for kernels whose item count may pass the limits of a grid.
#pragma once

#include "geometry/basics.hpp"

namespace attnbench::kernels {

inline constexpr int kLoopThreads = 256;

inline int loop_blocks(int64_t threads) {
  return static_cast<int>(clamped<int64_t>(ceil_div<int64_t>(threads, kLoopThreads), 1, 8192));
}

__device__ __forceinline__ int64_t grid_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t grid_threads() {
  return int64_t{gridDim.x} * blockDim.x;
}

}  // namespace attnbench::kernels
