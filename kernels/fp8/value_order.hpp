// FP8 tensor cores sum only along a row in memory, so V must be transposed. This is where its bytes go.
#pragma once

#include "geometry/swizzle.hpp"

namespace attnbench::kernels::fp8 {

// The accumulator of S holds keys 2t, 2t + 1, 2t + 8 and 2t + 9 of every 16 in lane t of four, where an 8-bit
// A operand has 4t to 4t + 3. Transposed V lists its keys to match, so that P needs no shuffle.
inline constexpr int kKeyGroup = 16;

ATTNBENCH_HOST_DEVICE int key_at(int position) {
  return position / kKeyGroup * kKeyGroup + position % kKeyGroup / 4 * 2 + position % 2 +
         position / 2 % 2 * 8;
}

// Two warps transpose a block in place, in squares of 32 keys and 32 channels. One takes the quarters on each
// square's diagonal and the other the rest, so neither writes where the other reads. A warp's part of a
// square is one ldmatrix.trans, a byte permutation of each result, and one stmatrix.
inline constexpr int kTransposingWarps = 2;
inline constexpr int kSquareSide = 32;

struct SquareLane {
  int warp;
  int lane;

  // Byte offsets in the tile's first square.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int reads() const { return chunk_offset(0, lane, (lane / 16) ^ warp); }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int writes() const {
    const int channel = 16 * ((lane / 16) ^ warp) + 2 * (lane % 8) + ((lane / 4 % 2) ^ (lane / 8 % 2));
    return chunk_offset(0, channel, lane / 16);
  }

  // A lane has read two channels of four keys, and a matrix takes one of them. Half of its rows take the odd
  // one, or they would share four of the eight places in the banks.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE uint32_t selector(int matrix) const {
    return lane / 16 == matrix % 2 ? 0x6420U : 0x7531U;
  }
};

// Moves an offset, or an address in a tile, from the first square to another.
ATTNBENCH_HOST_DEVICE uint32_t in_square(uint32_t first, int down, int across) {
  return (first ^ (kSquareSide * across)) + down * kSquareSide * kSlabRowBytes;
}

}  // namespace attnbench::kernels::fp8
