// Single-instruction arithmetic that plain C++ would wrap in range checks.
#pragma once

#include <cstdint>

namespace attnbench::kernels::ptx {

__device__ __forceinline__ float exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ __forceinline__ float reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// One atomic addition of four neighbouring floats in global memory; sm_90 and newer.
__device__ __forceinline__ void add_four(float* to, const float* v) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3])
               : "memory");
}

}  // namespace attnbench::kernels::ptx
