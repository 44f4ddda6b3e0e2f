// The Hopper backward kernels' budgets and shared memory.
#pragma once

#include "sm90/backward_params.hpp"
#include "sm90/pipeline.cuh"
#include "sm90/tile_io.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::sm90 {

// One streamed tensor's stages. With keys resident, each comes with a number a query: the log-sum-exp with Q,
// and delta with dO.
template <int kWidth, int kStages>
struct StreamState {
  alignas(16) float statistic[kStages][kWidth];
  Ring<kStages> ring;  // filled by TMA, released by every consumer warp
};

template <typename Variant>
struct BackwardShared {
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr Gradients kGradients = Variant::kConfig.gradients;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kRowGroups = Variant::kConfig.row_groups();
  static constexpr int kWidth = Variant::kConfig.block_width;
  static constexpr int kScoreStages = Variant::kConfig.score_stages;
  static constexpr int kDpStages = Variant::kConfig.dp_stages;
  static constexpr int kResidentStages = Variant::kConfig.resident_stages;
  static constexpr int kHeldChannels = Variant::kConfig.held_channels;
  static constexpr int kDsStages = Variant::kConfig.ds_stages;
  static constexpr bool kKeysResident = kGradients != Gradients::kDq;
  // Then their buffer is free as soon as a tile has opened.
  static constexpr bool kResidentInRegisters = !kKeysResident && kHeldChannels == kHeadDim;
  static constexpr int kRows = kRowGroups * kWarpgroupRows;
  static constexpr int kConsumerWarps = 4 * kWarpgroups;
  static constexpr unsigned kFeatures = Variant::kConfig.features;
  static constexpr bool kCaps = (kFeatures & kSoftcap) != 0;
  static constexpr Deltas kDeltas = Variant::kConfig.deltas;
  static constexpr int kEarlyStatistics = Variant::kConfig.early_statistics;
  // Streaming four slabs through a map that is chosen at run time also takes more than the least registers.
  using Warps = Roles<kWarpgroups, (kFeatures & kBlockMask) != 0 || (!kKeysResident && kHeadDim > 192)>;

  static constexpr int kAccumulatorRegisters =
      kGradients == Gradients::kDkDvWide ? kWidth / 2 + kHeadDim / 2
                                         : kWidth + kHeadDim / 2 + (kKeysResident ? kValueDim / 2 : 0);
  // Without room for S and dP at once, P is rounded before dP starts.
  static constexpr bool kRoundsPFirst = kAccumulatorRegisters + 16 >= Warps::kConsumerRegisters;
  static_assert(!kRoundsPFirst || (kKeysResident && kFeatures == 0));
  static_assert(!kKeysResident || kTokenPadding % kWidth == 0,
                "a block must not run past its head's statistics");
  static_assert(kDeltas == Deltas::kRead || !kKeysResident);
  static_assert(kMaskBlock % kRows == 0 && kMaskBlock % kWidth == 0);

  using Queue = TileQueue<kRowGroups, kScoreStages>;
  using DsTile = SharedTile<kRows, kWidth>;  // dS transposed

  static __device__ __forceinline__ Pattern pattern_of(const BackwardWork& work) {
    return work.pattern.only<kFeatures, kKeysResident>();
  }

  // The operands of the products: a warpgroup's resident rows, and a streamed block summed either way.
  template <typename Resident, int kStages>
  static __device__ __forceinline__ OverColumns<kRows> rows_of(const Resident* stages, Cursor<kStages> at,
                                                               int group) {
    return {stages->address(kWarpgroupRows * group), at.stage() * Resident::kBytes};
  }
  template <typename Block, int kStages>
  static __device__ __forceinline__ OverColumns<kWidth> over_head(const Block* stages, Cursor<kStages> at) {
    return {stages->address(), at.stage() * Block::kBytes};
  }
  template <typename Block, int kStages>
  static __device__ __forceinline__ OverRows<kWidth> over_block(const Block* stages, Cursor<kStages> at) {
    return {stages->address(), at.stage() * Block::kBytes};
  }

  SharedTile<kRows, kHeadDim> resident_score[kResidentStages];
  SharedTile<kRows, kValueDim> resident_dp[kResidentStages];
  [[no_unique_address]] Optional<kDeltas == Deltas::kFromShared,
                                 SharedTile<kRows, kValueDim>[kResidentStages]>
      o;
  SharedTile<kWidth, kHeadDim> score_block[kScoreStages];
  SharedTile<kWidth, kValueDim> dp_block[kDpStages];
  [[no_unique_address]] Optional<kGradients == Gradients::kAll, DsTile[kDsStages]> ds;

  [[no_unique_address]] Optional<kGradients == Gradients::kDkDvWide,
                                 Vector<float>[kDsStages][kWidth / 8][kWarpgroupThreads]>
      p;

  StreamState<kKeysResident ? kWidth : 4, kScoreStages> score;
  StreamState<kKeysResident ? kWidth : 4, kDpStages> dp;
  // The log-sum-exp, then delta.
  alignas(16) float resident_statistic[kResidentStages][2][kKeysResident ? 4 : kRows];
  Queue queue;
  Ring<kResidentStages> resident_ring;  // filled by TMA, released by every consumer warp
  Ring<kDsStages> exchange_ring;  // of `p`: the first warpgroup's warps fill it, and the second's release it
  Ring<1> delta_ring;  // every consumer warp fills it once a tile's deltas are stored, and warp 3 releases it
  uint32_t out_of_tiles;  // tells warp 3 to leave the rest of dQ's sums
  uint32_t dropout_key;   // read at each step, which spares a register
};

}  // namespace attnbench::kernels::sm90
