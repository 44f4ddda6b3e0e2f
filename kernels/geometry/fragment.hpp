// Where a tensor-core accumulator's elements live. A warp holds 16 rows, under wgmma and mma.sync alike;
// each thread holds two of the rows, and two of every eight columns.
#pragma once

#include "geometry/dropout.hpp"

namespace attnbench::kernels {

// Which of the thread's two rows element i belongs to.
ATTNBENCH_HOST_DEVICE int fragment_half(int i) {
  return (i / 2) % 2;
}

ATTNBENCH_HOST_DEVICE int fragment_row(int lane, int half) {
  return lane / 4 + 8 * half;
}

ATTNBENCH_HOST_DEVICE int fragment_column(int lane, int i) {
  return 8 * (i / 4) + 2 * (lane % 4) + i % 2;
}

// Element i's rank among the columns that its thread holds.
ATTNBENCH_HOST_DEVICE int fragment_rank(int i) {
  return 2 * (i / 4) + i % 2;
}

ATTNBENCH_HOST_DEVICE int element_of_rank(int rank, int half) {
  return 4 * (rank / 2) + rank % 2 + 2 * half;
}

ATTNBENCH_HOST_DEVICE int column_of_rank(int lane, int rank) {
  return fragment_column(lane, element_of_rank(rank, 0));
}

// How many of a thread's columns lie below `column`.
ATTNBENCH_HOST_DEVICE int ranks_below(int lane, int column) {
  const int past_first = larger(column - 2 * (lane % 4), 0);
  return 2 * (past_first / 8) + smaller(past_first % 8, 2);
}

ATTNBENCH_HOST_DEVICE uint32_t low_bits(int count) {
  return static_cast<uint32_t>((uint64_t{1} << clamped(count, 0, 32)) - 1);
}

// Bit b says whether the thread's column of rank 32 * word + b lies in `columns`.
ATTNBENCH_HOST_DEVICE uint32_t visible_ranks(int lane, Range columns, int word) {
  return low_bits(ranks_below(lane, columns.end) - 32 * word) &
         ~low_bits(ranks_below(lane, columns.begin) - 32 * word);
}

// Which of a thread's kCount elements dropout keeps, in the order in which the generator gives them.
template <int kCount, bool kRowsAreKeys>
class KeptElements {
 public:
  // All of them.
  ATTNBENCH_HOST_DEVICE KeptElements() {
    ATTNBENCH_UNROLL
    for (int i = 0; i < kWords; ++i) word_[i] = ~0U;
  }

  // In a warp's accumulator whose first row and column are multiples of 16.
  ATTNBENCH_HOST_DEVICE_INLINE KeptElements(const Dropout& dropout, int head_index, int first_row,
                                            int first_column, int lane) {
    const int row = first_row + fragment_row(lane, 0);
    // Unrolled, ptxas would start every draw at once and spill.
    ATTNBENCH_NO_UNROLL
    for (int word = 0; word < kWords; ++word) {
      uint32_t bits = 0;
      ATTNBENCH_UNROLL
      for (int draw = 0; draw < smaller(kCount / 4, 8); ++draw) {
        const int column = first_column + 64 * word + fragment_column(lane, 8 * (draw / 2) + draw % 2);
        const RandomWords drawn =
            kRowsAreKeys ? dropout.draw(head_index, column, row) : dropout.draw(head_index, row, column);
        bits |= (dropout.keeps_halves(drawn.word[0]) & 0x80008000U) >> (15 - 2 * draw);
        bits |= (dropout.keeps_halves(drawn.word[1]) & 0x80008000U) >> (14 - 2 * draw);
      }
      word_[0] = word_[kWords - 1];
      word_[kWords - 1] = bits;
    }
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool operator[](int i) const {
    const int column_half = i / 4 % 2;
    const int query_half = kRowsAreKeys ? column_half : fragment_half(i);
    const int key_half = kRowsAreKeys ? fragment_half(i) : column_half;
    const int draw = i / 8 * 2 + i % 2;
    return (word_[draw / 8] & (1U << (16 * key_half + 2 * (draw % 8) + query_half))) != 0;
  }

 private:
  static constexpr int kWords = ceil_div(kCount, 32);
  static_assert(kWords <= 2);
  uint32_t word_[kWords] = {};
};

}  // namespace attnbench::kernels
