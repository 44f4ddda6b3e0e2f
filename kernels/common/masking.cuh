#pragma once

#include "geometry/fragment.hpp"

namespace attnbench::kernels {

// Replaces the accumulator's elements that lie outside their row's columns, counted from its first column.
// Testing bits of a mask compiles to about one instruction an element; comparing columns takes three.
template <int kCount>
__device__ __forceinline__ void hide_outside(float (&values)[kCount], const Range (&columns)[2], int lane,
                                             float hidden) {
  constexpr int kWords = ceil_div(kCount / 2, 32);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint32_t visible[kWords];
#pragma unroll
    for (int word = 0; word < kWords; ++word) visible[word] = visible_ranks(lane, columns[half], word);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int rank = fragment_rank(i);
      if (fragment_half(i) == half && (visible[rank / 32] & (1U << (rank % 32))) == 0) values[i] = hidden;
    }
  }
}

}  // namespace attnbench::kernels
