// Where a tensor-core accumulator's elements live. A warp holds 16 rows, under wgmma and mma.sync alike;
// each thread holds two of the rows, and two of every eight columns.
#pragma once

#include "geometry/basics.hpp"

namespace attnbench::kernels {

// Which of the thread's two rows element i belongs to.
ATTNBENCH_SHARED int fragment_half(int i) {
  return (i / 2) % 2;
}

ATTNBENCH_SHARED int fragment_row(int lane, int half) {
  return lane / 4 + 8 * half;
}

ATTNBENCH_SHARED int fragment_column(int lane, int i) {
  return 8 * (i / 4) + 2 * (lane % 4) + i % 2;
}

// Element i's rank among the columns that its thread holds.
ATTNBENCH_SHARED int fragment_rank(int i) {
  return 2 * (i / 4) + i % 2;
}

// How many of a thread's columns lie below `column`.
ATTNBENCH_SHARED int ranks_below(int lane, int column) {
  const int past_first = larger(column - 2 * (lane % 4), 0);
  return 2 * (past_first / 8) + smaller(past_first % 8, 2);
}

ATTNBENCH_SHARED uint32_t low_bits(int count) {
  return static_cast<uint32_t>((uint64_t{1} << clamped(count, 0, 32)) - 1);
}

// Bit b says whether the thread's column of rank 32 * word + b lies in `columns`.
ATTNBENCH_SHARED uint32_t visible_ranks(int lane, Range columns, int word) {
  return low_bits(ranks_below(lane, columns.end) - 32 * word) &
         ~low_bits(ranks_below(lane, columns.begin) - 32 * word);
}

}  // namespace attnbench::kernels
