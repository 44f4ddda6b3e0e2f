// Shared-memory tiles of 16-bit elements in the 128-byte swizzle, and the wgmma descriptors that read them.
// A tile is a row of slabs: 64 columns each, one TMA box each, aligned to 1024 bytes.
#pragma once

#include "geometry/basics.hpp"

namespace attnbench::kernels {

inline constexpr int kSlabColumns = 64;
inline constexpr int kSlabRowBytes = 128;
inline constexpr int kSlabAlignment = 1024;
inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWarpgroupRows = 64;

ATTNBENCH_HOST_DEVICE int slab_count(int columns) {
  return ceil_div(columns, kSlabColumns);
}

ATTNBENCH_HOST_DEVICE int last_slab_start(int columns) {
  return (slab_count(columns) - 1) * kSlabColumns;
}

ATTNBENCH_HOST_DEVICE int tile_bytes(int rows, int columns) {
  return slab_count(columns) * rows * kSlabRowBytes;
}

// The byte offset of the eight elements from column 8 * chunk, in a tile of `rows` rows.
ATTNBENCH_HOST_DEVICE int chunk_offset(int rows, int row, int chunk) {
  return (chunk / 8) * rows * kSlabRowBytes + row * kSlabRowBytes + 16 * ((chunk % 8) ^ (row % 8));
}

// The axis of a tile that a product sums over.
enum class SumOver { kColumns, kRows };

// The byte offset of the 16 elements that step `step` of the sum reads.
ATTNBENCH_HOST_DEVICE int step_offset(SumOver axis, int rows, int step) {
  return axis == SumOver::kColumns ? 32 * (step % 4) + (step / 4) * rows * kSlabRowBytes
                                   : 16 * kSlabRowBytes * step;
}

// A descriptor's high word: eight rows are 1024 bytes apart, and the swizzle is 128 bytes.
inline constexpr uint32_t kDescriptorHigh = (8 * kSlabRowBytes / 16) | (1U << 30);

// Its low word: the start, and the distance between slabs, which only a sum over rows reads.
ATTNBENCH_HOST_DEVICE uint32_t descriptor_low(uint32_t address, SumOver axis, int rows) {
  const uint32_t slab_distance = axis == SumOver::kRows ? rows * kSlabRowBytes / 16 : 1;
  return ((address & 0x3FFFFU) >> 4) | (slab_distance << 16);
}

}  // namespace attnbench::kernels
