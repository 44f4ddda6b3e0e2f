// A band narrowed by segments and by masks in memory.
#pragma once

#include "geometry/band.hpp"
#include "geometry/dropout.hpp"
#include "geometry/segments.hpp"
#include "problem/problem.hpp"

namespace attnbench::kernels {

inline constexpr int kMaskBlock = ATTNBENCH_MASK_BLOCK;

// What costs time in a kernel's loop even when it is off, so that a kernel is compiled for a set of these.
// Bands and segments cost nothing there, and every kernel has them.
inline constexpr unsigned kBlockMask = 1;
inline constexpr unsigned kPairMask = 2;
inline constexpr unsigned kDropout = 4;
inline constexpr unsigned kSoftcap = 8;  // only in the backward pass
inline constexpr unsigned kEveryMask = kBlockMask | kPairMask;
inline constexpr unsigned kEveryPattern = kEveryMask | kDropout;
inline constexpr unsigned kEveryFeature = kEveryPattern | kSoftcap;

// Bytes that say what is visible; all is if `bytes` is null.
struct ByteMask {
  const uint8_t* bytes;
  int64_t row_stride;
  int64_t column_stride;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool shows(int row, int column) const {
    return bytes == nullptr || bytes[row * row_stride + column * column_stride] != 0;
  }
  [[nodiscard]] constexpr ByteMask transposed() const { return {bytes, column_stride, row_stride}; }
};

// What each row sees. A packed batch is one long sequence in which every row has a range of its own, so its
// tiles have any shape, may span several sequences, and hold no padding.
//
// Rows that are asked about together must lie in one row of the block mask.
struct Pattern {
  Band band;
  Segments segments;
  const Range* ranges;  // Segments::search for each row, which RowIndex fills in; null without segments
  int ranges_an_entry;  // 0 if the batch's entries share them
  ByteMask blocks;
  ByteMask pairs;
  Dropout dropout;
  const uint64_t* device_seed;  // may be null

  // What a kernel must give `dropout` before it draws.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE uint32_t dropout_key() const {
    return device_seed != nullptr ? Dropout::key_of(*device_seed) : dropout.key();
  }

  // What the questions below must be put to.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Pattern of_entry(int batch) const {
    Pattern own = *this;
    if (ranges != nullptr) own.ranges += int64_t{batch} * ranges_an_entry;
    return own;
  }

  // Needs `ranges`.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE const Range* range_of(int row) const {
    return ranges + clamped(row, 0, band.rows - 1);
  }

  // Without the masks. A row that does not exist sees anything.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_by(int row) const {
    return ranges != nullptr ? *range_of(row) : band.seen_by(row);
  }

  // Starts and ends in a live block.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_by_any(Range rows) const {
    Range seen{seen_by(rows.begin).begin, seen_by(rows.end - 1).end};
    while (!seen.empty() && !live(rows.begin, seen.begin))
      seen.begin = (seen.begin / kMaskBlock + 1) * kMaskBlock;
    while (!seen.empty() && !live(rows.begin, seen.end - 1))
      seen.end = (seen.end - 1) / kMaskBlock * kMaskBlock;
    return seen;
  }

  // In the live blocks.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_by_all(Range rows) const {
    if (pairs.bytes != nullptr) return {0, 0};
    return {seen_by(rows.end - 1).begin, seen_by(rows.begin).end};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool live(int row, int column) const {
    return blocks.shows(row / kMaskBlock, column / kMaskBlock);
  }

  // Without its `ranges`.
  [[nodiscard]] constexpr Pattern transposed() const {
    return {band.transposed(),   segments.transposed(), nullptr, 0,
            blocks.transposed(), pairs.transposed(),    dropout, device_seed};
  }

  [[nodiscard]] constexpr unsigned features() const {
    return (blocks.bytes != nullptr ? kBlockMask : 0) | (pairs.bytes != nullptr ? kPairMask : 0) |
           (dropout.active() ? kDropout : 0);
  }

  // Tells the compiler that the other masks are off, and which way these lie.
  template <unsigned kFeatures, bool kTransposed = false>
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Pattern only() const {
    Pattern narrowed = *this;
    (kTransposed ? narrowed.blocks.row_stride : narrowed.blocks.column_stride) = 1;
    (kTransposed ? narrowed.pairs.row_stride : narrowed.pairs.column_stride) = 1;
    if ((kFeatures & kBlockMask) == 0) narrowed.blocks.bytes = nullptr;
    if ((kFeatures & kPairMask) == 0) narrowed.pairs.bytes = nullptr;
    return narrowed;
  }
};

// With queries as rows. The lengths are at most kMaxLength.
constexpr Pattern pattern_of(const Problem& problem) {
  const KeyOffsets offsets = problem.key_offsets();
  const Band band{static_cast<int>(problem.seq), static_cast<int>(problem.seq_kv),
                  static_cast<int>(larger<int64_t>(offsets.low, -kMaxLength)),
                  static_cast<int>(smaller<int64_t>(offsets.high, kMaxLength))};
  const int32_t* key_starts =
      problem.kv_sequence_starts != nullptr ? problem.kv_sequence_starts : problem.sequence_starts;
  return {band,
          {.row_starts = problem.sequence_starts,
           .column_starts = key_starts,
           .bounds = {problem.kv_starts, problem.kv_lengths},
           .sequences = static_cast<int>(larger<int64_t>(problem.sequences, 1)),
           .chunk = static_cast<int>(smaller<int64_t>(problem.chunk, kMaxLength)),
           .top_left = problem.causal_align == CausalAlign::kTopLeft,
           .rows_are_keys = false},
          nullptr,
          0,
          {problem.block_mask, ceil_div(band.columns, kMaskBlock), 1},
          {problem.mask, band.columns, 1},
          Dropout(problem.dropout, problem.dropout_seed),
          problem.device_dropout_seed};
}

}  // namespace attnbench::kernels
