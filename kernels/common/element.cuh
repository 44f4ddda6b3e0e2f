// Conversions between the element types and fp32, and reductions across lanes.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "problem/dtype.hpp"

namespace attnbench::kernels {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFFU;
inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

// Calls `action` with a value of the type in which `dtype` is stored. It must be a dtype of outputs.
template <typename Action>
auto with_storage_type(Dtype dtype, Action action) {
  switch (dtype) {
    case Dtype::kF16:
      return action(__half{});
    case Dtype::kBf16:
      return action(__nv_bfloat16{});
    case Dtype::kF32:
    case Dtype::kTf32:
      return action(float{});
    case Dtype::kE4m3:
      break;
  }
  __builtin_unreachable();
}

template <typename T>
__device__ __forceinline__ T* row_of(const attnbench_tensor& tensor, int64_t batch, int64_t head,
                                     int64_t token) {
  return static_cast<T*>(tensor.data) + batch * tensor.batch_stride + head * tensor.head_stride +
         token * tensor.token_stride;
}

// Two 16-bit elements in one register, `low` first in memory.
template <typename T>
__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <typename T>
__device__ __forceinline__ float2 widen_pair(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
  }
}

// Eight e4m3 elements, exactly. This and the next need sm_89.
template <typename T>
__device__ __forceinline__ uint4 widen_e4m3(uint2 eight) {
  uint4 halves;
  asm("{ .reg .b16 a, b, c, d; mov.b32 {a, b}, %4; mov.b32 {c, d}, %5; cvt.rn.f16x2.e4m3x2 %0, a;"
      " cvt.rn.f16x2.e4m3x2 %1, b; cvt.rn.f16x2.e4m3x2 %2, c; cvt.rn.f16x2.e4m3x2 %3, d; }"
      : "=r"(halves.x), "=r"(halves.y), "=r"(halves.z), "=r"(halves.w)
      : "r"(eight.x), "r"(eight.y));
  if (std::is_same_v<T, __half>) return halves;
  const auto to_bf16 = [](uint32_t pair) {
    const float2 wide = widen_pair<__half>(pair);
    return __byte_perm(__float_as_uint(wide.x), __float_as_uint(wide.y), 0x7632);
  };
  return {to_bf16(halves.x), to_bf16(halves.y), to_bf16(halves.z), to_bf16(halves.w)};
}

// `a` is first in memory. What is too large saturates.
__device__ __forceinline__ uint32_t round_to_e4m3(float a, float b, float c, float d) {
  uint32_t four;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, "
      "%3;"
      " mov.b32 %0, {low, high}; }"
      : "=r"(four)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return four;
}

// An accumulator packed in order is the next product's A operand.
template <typename T, int kCount>
__device__ __forceinline__ void round_all(uint32_t (&pairs)[kCount / 2], const float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) pairs[i / 2] = round_pair<T>(values[i], values[i + 1]);
}

__device__ __forceinline__ float truncate_to_tf32(float x) {
  return __uint_as_float(__float_as_uint(x) & 0xFFFFE000U);
}

// Adds half a unit in tf32's last place, so that truncation rounds. An integer addition would turn the
// hardware's NaN, all ones, into zero.
__device__ __forceinline__ float nudge_for_tf32(float x) {
  return fmaf(__uint_as_float(__float_as_uint(x) & 0xFF800000U), 0x1p-11F, x);
}

template <int kCount>
__device__ __forceinline__ void clear(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = 0.F;
}

template <int kTiles, int kCount>
__device__ __forceinline__ void clear(float (&values)[kTiles][kCount]) {
#pragma unroll
  for (int i = 0; i < kTiles * kCount; ++i) values[i / kCount][i % kCount] = 0.F;
}

// kCount neighbouring elements, moved by one instruction.
template <typename T, int kCount = 16 / sizeof(T)>
struct alignas(kCount * sizeof(T)) Vector {
  static constexpr int kSize = kCount;
  T element[kCount];
};

// Tells the compiler that a value is the same in all lanes, so that it can use the uniform datapath.
__device__ __forceinline__ int uniform(int value) {
  return __shfl_sync(kAllLanes, value, 0);
}

// Across each aligned group of kLanes lanes. An accumulator row is spread over four.
template <int kLanes, int kApart = 1, typename T>
__device__ __forceinline__ T sum_across(T value) {
#pragma unroll
  for (int distance = kApart; distance < kLanes; distance *= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int kLanes, int kApart = 1>
__device__ __forceinline__ float max_across(float value) {
#pragma unroll
  for (int distance = kApart; distance < kLanes; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

}  // namespace attnbench::kernels
