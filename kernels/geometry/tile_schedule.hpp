// How a kernel cuts a pattern into tiles, orders them, and shares one among its groups: warpgroups on Hopper,
// and warps elsewhere. A CTA keeps a tile's rows and streams its columns past them, a block at a time. Rows
// are queries, except in the kernels that make dK and dV.
#pragma once

#include "geometry/pattern.hpp"

namespace attnbench::kernels {

// One group's blocks of a tile.
struct alignas(16) Share {
  Range blocks;    // empty if it has no rows; else the first and the last are live
  Range unmasked;  // those in which each of its rows sees every column

  // The same, counted from the last of so many blocks.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Share mirrored(int all) const {
    return {{all - blocks.end, all - blocks.begin}, {all - unmasked.end, all - unmasked.begin}};
  }
};

struct alignas(16) Tile {
  int batch;
  int head;         // the first, when several are packed
  int first_token;  // negative in a short first tile
  int split;
  Range columns;  // blocks start at columns.begin
  int blocks;     // at least 1; 0 marks the end of the work
  int kv_head;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_column(int block, int block_width) const {
    return columns.begin + block * block_width;
  }

  // Takes this split's blocks of `seen`. divide(n) is n / splits. A tile with nothing to see still runs one
  // block, all masked, which makes its rows zero.
  template <typename Divide>
  ATTNBENCH_HOST_DEVICE void take_split(Range seen, int block_width, int splits, Divide divide) {
    const int all_blocks = ceil_div(seen.size(), block_width);
    const int each = divide(all_blocks);
    const int spare = all_blocks - each * splits;
    const int first = split * each + smaller(split, spare);
    const int count = each + (split < spare ? 1 : 0);
    const Range own{first * block_width, (first + count) * block_width};
    columns = count == 0 ? Range{0, 0} : own.shifted(seen.begin).within(seen);
    blocks = larger(count, 1);
  }

  // Of a group that has rows.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Share share(Range seen_by_any, Range seen_by_all,
                                                  int block_width) const {
    const Range own = blocks_touching(seen_by_any.within(columns), columns.begin, block_width);
    return {own.empty() ? Range{0, 1} : own,
            blocks_inside(seen_by_all.within(columns), columns.begin, block_width)};
  }

  // The first live block after `block`, or `blocks`. The first and the last are always live.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int next_block(int block, int block_width,
                                                     const Pattern& pattern) const {
    ++block;
    while (block < blocks && !pattern.live(first_token, first_column(block, block_width))) ++block;
    return block;
  }
};

struct TileRow {
  int head;
  int token;
  bool exists;
};

// A slice is one batch entry's pack of heads: the unit whose tiles stream the same tensors.
//
// Slices run a section at a time, so that those tensors are read from memory once and at an even rate. Within
// a section the longest tiles come first, and the slice varies fastest. The last section, the tail, is
// larger, so that the SMs run dry at the same moment.
struct TileSchedule {
  int rows;
  int tiles;
  int tile_tokens;
  int group_tokens;  // a group's rows, over the heads in a pack
  int token_shift;
  int body_slices;
  bool descending;
  int column_mask;  // rounds a tile's first column down
  Divisor pack;     // row r of a group is token r / pack of head r % pack
  Divisor splits;
  Divisor slice_tiles;
  Divisor section_slices;
  Divisor tail_slices;
  Divisor batch_slices;
  Divisor heads_a_kv_head;
  const int* tail_order;  // the ranks by length, when only the device knows that; else null

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Tile tile(int index, int block_width, const Pattern& pattern) const {
    const int unsplit = splits.quotient(index);
    const int in_tail = unsplit - body_slices * slice_tiles.value();
    int slice = 0;
    int rank = 0;
    if (in_tail < 0) {
      const int in_slice = section_slices.quotient(unsplit);
      slice = slice_tiles.quotient(in_slice) * section_slices.value() + section_slices.remainder(unsplit);
      rank = slice_tiles.remainder(in_slice);
    } else {
      slice = body_slices + tail_slices.remainder(in_tail);
      rank = tail_slices.quotient(in_tail);
      if (tail_order != nullptr) rank = tail_order[rank];
    }

    Tile result{};
    result.batch = batch_slices.quotient(slice);
    result.head = batch_slices.remainder(slice) * pack.value();
    result.kv_head = heads_a_kv_head.quotient(result.head);
    result.first_token = first_token_of_rank(rank);
    result.split = splits.remainder(index);

    Range seen = pattern.of_entry(result.batch).seen_by_any(tokens(result.first_token, tile_tokens));
    if (!seen.empty()) seen.begin &= column_mask;
    result.take_split(seen, block_width, splits.value(), [&](int blocks) { return splits.quotient(blocks); });
    return result;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Share share(const Tile& of, int group, int block_width,
                                                  const Pattern& pattern) const {
    const Range own = tokens(first_token(of, group), group_tokens);
    if (own.empty()) return {};
    const Pattern entry = pattern.of_entry(of.batch);
    return of.share(entry.seen_by_any(own), entry.seen_by_all(own), block_width);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range tokens_of_rank(int rank) const {
    return tokens(first_token_of_rank(rank), tile_tokens);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_token(const Tile& of, int group) const {
    return of.first_token + group * group_tokens;
  }

  // kPacked may be false only if `pack` is 1.
  template <bool kPacked>
  [[nodiscard]] ATTNBENCH_HOST_DEVICE TileRow row(const Tile& of, int group, int index) const {
    const int step = kPacked ? pack.quotient(index) : index;
    const int token = first_token(of, group) + step;
    return {of.head + (kPacked ? pack.remainder(index) : 0), token,
            (!kPacked || step < group_tokens) && Range{0, rows}.holds(token)};
  }

 private:
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_token_of_rank(int rank) const {
    return (descending ? slice_tiles.value() - 1 - rank : rank) * tile_tokens - token_shift;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range tokens(int first, int count) const {
    return Range{first, first + count}.within({0, rows});
  }
};

struct Tiling {
  int groups;
  int group_rows;
  int pack = 1;  // divides the query heads of a KV head
  int splits = 1;
  int section_slices = 1;
  int tail_tiles = 0;        // about how many tiles the last slices should have between them
  int column_alignment = 1;  // a power of two
  bool aligned_rows = false;
};

constexpr int64_t count_tiles(int64_t batch, int64_t heads, int64_t rows, const Tiling& tiling) {
  const int64_t tile_tokens = int64_t{tiling.groups} * (tiling.group_rows / tiling.pack);
  return batch * (heads / tiling.pack) * ceil_div(rows, tile_tokens) * tiling.splits;
}

// Moves the ragged tile to the short end of a causal mask.
constexpr int token_shift(const Band& band, const Tiling& tiling) {
  if (!band.widens() || tiling.aligned_rows) return 0;
  const int group_tokens = tiling.group_rows / tiling.pack;
  return round_up(band.rows, tiling.groups * group_tokens) - round_up(band.rows, group_tokens);
}

// The tile count must fit an int.
constexpr TileSchedule make_schedule(int batch, int heads, int kv_heads, const Band& band,
                                     const Tiling& tiling) {
  const int group_tokens = tiling.group_rows / tiling.pack;
  const int tile_tokens = tiling.groups * group_tokens;
  const int slice_tiles = ceil_div(band.rows, tile_tokens);
  const int slices = batch * (heads / tiling.pack);
  const int least_in_tail = clamped(ceil_div(tiling.tail_tiles, slice_tiles), 1, slices);
  const int tail_slices = least_in_tail + (slices - least_in_tail) % tiling.section_slices;
  return {.rows = band.rows,
          .tiles = slices * slice_tiles * tiling.splits,
          .tile_tokens = tile_tokens,
          .group_tokens = group_tokens,
          .token_shift = token_shift(band, tiling),
          .body_slices = slices - tail_slices,
          .descending = band.widens(),
          .column_mask = -tiling.column_alignment,
          .pack = Divisor(tiling.pack),
          .splits = Divisor(tiling.splits),
          .slice_tiles = Divisor(slice_tiles),
          .section_slices = Divisor(tiling.section_slices),
          .tail_slices = Divisor(tail_slices),
          .batch_slices = Divisor(heads / tiling.pack),
          .heads_a_kv_head = Divisor(heads / kv_heads)};
}

}  // namespace attnbench::kernels
