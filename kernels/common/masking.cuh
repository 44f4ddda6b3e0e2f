// Masks on a warp's accumulator.
#pragma once

#include "common/element.cuh"
#include "geometry/fragment.hpp"
#include "geometry/pattern.hpp"

namespace attnbench::kernels {

// Hides, in one of the thread's two rows, the scores that `token` does not see or that lie outside `limit`.
// The accumulator starts at `first_column`. In a pattern, a token that does not exist stands for the
// nearest one that does.
//
// Testing bits of a mask compiles to about one instruction an element; comparing columns takes three.
template <bool kPatterned, int kCount>
__device__ __forceinline__ void mask_row(float (&scores)[kCount], int half, const Pattern& pattern, int token,
                                         Range limit, int first_column, int lane) {
  constexpr int kWords = ceil_div(kCount / 2, 32);
  const int row = kPatterned ? clamped(token, 0, pattern.band.rows - 1) : token;
  const Range columns = sight_of<kPatterned>(pattern).seen_by(row).within(limit).shifted(-first_column);
  uint32_t visible[kWords];
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    visible[word] = visible_ranks(lane, columns, word);
    if (kPatterned && pattern.pairs.bytes != nullptr) {
#pragma unroll 4
      for (int bit = 0; bit < smaller(32, kCount / 2); ++bit) {
        const int column = first_column + column_of_rank(lane, 32 * word + bit);
        if ((visible[word] >> bit & 1) != 0 && !pattern.pairs.shows(row, column)) visible[word] ^= 1U << bit;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int rank = fragment_rank(i);
    if (fragment_half(i) == half && (visible[rank / 32] & (1U << (rank % 32))) == 0) scores[i] = -kInfinity;
  }
}

}  // namespace attnbench::kernels
