// The Hopper backward kernels' budgets and shared memory.
#pragma once

#include "sm90/backward_params.hpp"
#include "sm90/roles.cuh"
#include "sm90/tile_io.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::sm90 {

// One streamed tensor's stages. With keys kept, each comes with a number a query: the log-sum-exp with Q, and
// delta with dO.
template <int kWidth, int kStages>
struct StreamState {
  alignas(16) float statistic[kStages][kWidth];
  Ring<kStages> ring;  // filled by TMA, released by every consumer warp
};

template <typename Variant>
struct BackwardShared {
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr Makes kMakes = Variant::kConfig.makes;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kRowGroups = Variant::kConfig.row_groups();
  static constexpr int kWidth = Variant::kConfig.block_width;
  static constexpr int kScoreStages = Variant::kConfig.score_stages;
  static constexpr int kDpStages = Variant::kConfig.dp_stages;
  static constexpr int kKeptStages = Variant::kConfig.kept_stages;
  static constexpr bool kKeptInRegisters = Variant::kConfig.kept_in_registers;
  static constexpr int kDsStages = Variant::kConfig.ds_stages;
  static constexpr bool kKeepsKeys = kMakes != Makes::kDq;
  static constexpr int kRows = kRowGroups * kWarpgroupRows;
  static constexpr int kConsumerWarps = 4 * kWarpgroups;
  static constexpr bool kPatterned = Variant::kConfig.features != 0;
  using Warps = Roles<kWarpgroups, kPatterned>;

  static constexpr int kAccumulatorRegisters = kMakes == Makes::kDkDvWide
                                                   ? kWidth / 2 + kHeadDim / 2
                                                   : kWidth + (kKeepsKeys ? kHeadDim : kHeadDim / 2);
  static_assert(kAccumulatorRegisters < Warps::kConsumerRegisters);
  static_assert(!kKeepsKeys || kQueryPadding % kWidth == 0,
                "a block must not run past its head's statistics");
  static_assert(kMakes != Makes::kAll ||
                    (kWarpgroups == 2 && kWidth / kWarpgroupRows * slab_count(kHeadDim) == 2),
                "each warpgroup makes 64 x 64 of a block's dQ");
  static_assert(!kPatterned || (kMakes != Makes::kAll && kRows == kMaskBlock && kMaskBlock % kWidth == 0));

  using Queue = TileQueue<kRowGroups, kScoreStages>;
  using KeptTile = SharedTile<kRows, kHeadDim>;
  using Block = SharedTile<kWidth, kHeadDim>;
  using DsTile = SharedTile<kRows, kWidth>;  // dS transposed

  KeptTile kept_score[kKeptStages];
  KeptTile kept_dp[kKeptStages];
  Block score_block[kScoreStages];
  Block dp_block[kDpStages];
  [[no_unique_address]] Optional<kMakes == Makes::kAll, DsTile[kDsStages]> ds;
  [[no_unique_address]] Optional<kMakes == Makes::kAll, Vector<float>[kConsumerWarps][kPieceFloats / 4]> dq;
  [[no_unique_address]] Optional<kMakes == Makes::kDkDvWide,
                                 Vector<float>[kDsStages][kWidth / 8][kWarpgroupThreads]>
      p;

  StreamState<kKeepsKeys ? kWidth : 4, kScoreStages> score;
  StreamState<kKeepsKeys ? kWidth : 4, kDpStages> dp;
  alignas(16) float kept_statistic[kKeptStages][2][kKeepsKeys ? 4 : kRows];  // log-sum-exp, then delta
  Queue queue;
  Ring<kKeptStages> kept_ring;  // filled by TMA, released by every consumer warp
  // kAll: every consumer warp fills and releases. kDkDvWide: the first warpgroup's fill, the second's
  // release.
  Ring<kDsStages> exchange_ring;
};

}  // namespace attnbench::kernels::sm90
