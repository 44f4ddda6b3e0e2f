#pragma once

#include <type_traits>

#include "geometry/swizzle.hpp"

namespace attnbench::kernels {

inline constexpr int kMaxSharedBytes = 227 * 1024;

// A member that only some variants have. Absent members of one type could not share an address, and nvcc
// then lays the struct out differently from the host compiler.
template <typename T>
struct Absent {};
template <bool kPresent, typename T>
using Optional = std::conditional_t<kPresent, T, Absent<T>>;

// A kernel's dynamic shared memory, as one struct.
template <typename Shared, int kCtasPerSm = 1>
__device__ __forceinline__ Shared& shared_memory() {
  constexpr int kReservedBytes = 1024;  // for each CTA
  static_assert(kCtasPerSm * (sizeof(Shared) + kReservedBytes) <= kMaxSharedBytes + kReservedBytes);
  extern __shared__ __align__(kSlabAlignment) unsigned char dynamic_shared[];
  return *reinterpret_cast<Shared*>(dynamic_shared);
}

}  // namespace attnbench::kernels
