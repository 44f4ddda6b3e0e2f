// The layout of the backward pass's scratch arrays, and what a backward kernel of any family is told.
#pragma once

#include "geometry/score_scale.hpp"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels {

// Each head's tokens are padded to a multiple of this, so that a block's rows never need a bounds check.
inline constexpr int kTokenPadding = 128;

// Where a query's statistics lie. Of each 16 queries, the four that a thread holds as columns are together.
ATTNBENCH_HOST_DEVICE int statistic_place(int token) {
  return (token & ~14) | (token & 6) << 1 | (token & 8) >> 2;
}

// Two numbers a query, as [batch * heads, padded_seq].
struct RowStatistics {
  float* lse_log2;  // +inf, which makes P zero, for padding and rows without keys
  float* delta;     // the sum of dO * O less d_lse, over dropout's factor on kept weights
  int padded_seq;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t row(int head_index, int token) const {
    return int64_t{head_index} * padded_seq + statistic_place(token);
  }
};

inline constexpr int kPieceColumns = 64;
inline constexpr int kPieceFloats = kWarpRows * kPieceColumns;

// A gradient that several tiles contribute to, in fp32. It lies in pieces of 16 rows by 64 columns, each in
// the order of one warp's accumulator registers, so that a warp adds its part with whole-line accesses.
struct GradientSums {
  float* data;  // null if one tile makes each row of the gradient
  // With 0, the parts are added to one copy, in no fixed order. Else each stores a copy, this far apart.
  int64_t copy_floats;
  int padded_tokens;
  int pieces_across;

  // In floats. `token` is a multiple of 16.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t piece(int head_index, int token, int across) const {
    return ((int64_t{head_index} * padded_tokens + token) / kWarpRows * pieces_across + across) *
           kPieceFloats;
  }
};

// Where accumulator element i of a lane lies in its piece, when a lane moves `run` floats at a time.
ATTNBENCH_HOST_DEVICE int piece_offset(int lane, int i, int run = 4) {
  return run * lane + i / run * run * kWarpThreads + i % run;
}

struct Gradient {
  attnbench_tensor tensor;
  GradientSums sums;
  int channels;
};

// On Hopper, the kernel that adds to dQ's sums also zeroes them just ahead of its tiles, and turns most of
// them into dQ behind them. A chunk is kTokenPadding tokens of one head. The counts start at zero.
struct SumsUpkeep {
  unsigned* claimed;   // chunks, for zeroing
  unsigned* zeroed;    // chunks of each slice of the schedule
  unsigned* ended;     // tiles of each slice
  unsigned* finished;  // strips of 16 tokens, by each CTA. CTA i has chunks i, i + ctas, and so on.
  int first_slice;     // those before it are zero from the start
  int chunks;
  int chunks_a_tile;  // rounded up
  Divisor slice_chunks;
  Divisor head_chunks;
  Divisor heads;
  Divisor ctas;

  static constexpr int kStrips = kTokenPadding / kWarpRows;  // of a chunk

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool has_finished(int chunk, int strip) const {
    return finished != nullptr &&
           static_cast<unsigned>(ctas.quotient(chunk) * kStrips + strip) < finished[ctas.remainder(chunk)];
  }
};

// On Hopper, a kernel that keeps queries has dO at hand. If it goes first, it can add each row's sum of dO *
// O to its delta, and save a pass over both tensors.
struct LateDeltas {
  attnbench_tensor o;
  unsigned* stored;  // that kernel's tiles whose deltas are in memory; null if they were made beforehand
  unsigned tiles;
  float keep_probability;
};

// A CTA keeps rows of two tensors resident and streams rows of the other two past them. The pair that makes
// the scores is Q and K; the pair that makes dP is dO and V. With queries resident it computes S and dP; with
// keys resident it computes their transposes. Either way P and dS come out as A operands, in registers.
//
// With keys resident, a "head" of the schedule is `query_heads` neighbouring query heads of one KV head.
struct BackwardWork {
  TileSchedule schedule;
  Pattern pattern;  // with the resident tensors as rows
  RowStatistics statistics;
  Gradient d_q;
  Gradient d_k;
  Gradient d_v;
  unsigned* tile_counter;
  int heads;
  int kv_heads;
  int query_heads;  // streamed past each tile; 1 with queries resident
  // What the gradients are multiplied by at the end: dropout's factor on kept weights, with the scale or
  // without.
  float dq_dk_factor;
  float dv_factor;
  ScoreScale scale;
  SumsUpkeep upkeep;
  LateDeltas late_deltas;

  template <bool kKeysResident>
  [[nodiscard]] static ATTNBENCH_HOST_DEVICE int resident_head(const Tile& tile) {
    return kKeysResident ? tile.kv_head : tile.head;
  }

  template <bool kKeysResident>
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int streamed_head(const Tile& tile, int query_head) const {
    return kKeysResident ? tile.head * query_heads + query_head : tile.kv_head;
  }

  // Of a query head, among those of the whole batch.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int head_index(const Tile& tile, int query_head) const {
    return tile.batch * heads + tile.head * query_heads + query_head;
  }

  // Where the tile's part of the sums of 16 resident rows starts, in floats.
  template <bool kKeysResident>
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t part_offset(const GradientSums& sums, const Tile& tile,
                                                          int token) const {
    const int head_part = kKeysResident ? schedule.heads_a_kv_head.remainder(tile.head) : 0;
    const int head = tile.batch * (kKeysResident ? kv_heads : heads) + resident_head<kKeysResident>(tile);
    return (head_part * schedule.splits.value() + tile.split) * sums.copy_floats + sums.piece(head, token, 0);
  }
};

}  // namespace attnbench::kernels
