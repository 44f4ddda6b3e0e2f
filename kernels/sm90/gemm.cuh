// One warpgroup's product of two tiles, as a chain of wgmma steps. The caller fences, commits and waits.
#pragma once

#include "geometry/swizzle.hpp"
#include "ptx/wgmma.cuh"
#include "sm90/ring.cuh"

namespace attnbench::kernels::sm90 {

// Part of a swizzled tile of kRows rows, from byte `address + offset` on. What changes from step to step
// belongs in `offset`, so that encoding the address stays out of the loop.
template <SumOver kAxis, int kRows>
struct Operand {
  static constexpr bool kTransposed = kAxis == SumOver::kRows;
  uint32_t address;
  uint32_t offset = 0;

  // Pinned, or the compiler would keep every step's descriptor of a fixed tile in registers.
  __device__ __forceinline__ uint32_t first() const {
    uint32_t low[1] = {descriptor_low(address, kAxis, kRows) + offset / 16};
    ptx::pin(low);
    return low[0];
  }

  static __device__ __forceinline__ uint64_t descriptor(uint32_t first, int step) {
    return (uint64_t{kDescriptorHigh} << 32) | (first + step_offset(kAxis, kRows, step) / 16);
  }
};

template <int kRows>
using OverColumns = Operand<SumOver::kColumns, kRows>;
template <int kRows>
using OverRows = Operand<SumOver::kRows, kRows>;

// d (+)= a * b over kDepth terms. The accumulator's size gives the product's width.
template <typename T, int kDepth, int kCount, SumOver kAxis, int kRows, typename B>
__device__ __forceinline__ void multiply(float (&d)[kCount], Operand<kAxis, kRows> a, B b, bool accumulate) {
  const uint32_t a_first = a.first();
  const uint32_t b_first = b.first();
#pragma unroll
  for (int step = 0; step < ceil_div(kDepth, 16); ++step) {
    ptx::wgmma<T, kAxis == SumOver::kRows, B::kTransposed>(
        d, a.descriptor(a_first, step), b.descriptor(b_first, step), accumulate || step > 0);
  }
}

template <typename T, int kDepth, int kCount, typename B>
__device__ __forceinline__ void multiply(float (&d)[kCount], const uint32_t* a, B b, bool accumulate) {
  const uint32_t b_first = b.first();
#pragma unroll
  for (int step = 0; step < ceil_div(kDepth, 16); ++step) {
    ptx::wgmma<T, B::kTransposed>(d, a + 4 * step, b.descriptor(b_first, step), accumulate || step > 0);
  }
}

// ptxas moves a wgmma wait to the top of its basic block, above the work that was meant to overlap the
// product. Polling a stage that this warp already holds ends the block, so `values` are computed first.
template <int kCount, int kStages>
__device__ __forceinline__ void keep_before_wait(float (&values)[kCount], const Ring<kStages>& ring,
                                                 Cursor<kStages> held) {
  ptx::pin(values);
  ring.wait_full(held);
}

}  // namespace attnbench::kernels::sm90
