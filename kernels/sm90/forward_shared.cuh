// The Hopper forward kernel's budgets and shared memory.
#pragma once

#include "sm90/forward_params.hpp"
#include "sm90/pipeline.cuh"
#include "sm90/tile_io.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::sm90 {

template <typename Variant>
struct ForwardShared {
  using Params = ForwardParams;
  template <typename T>
  using Value = T;
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kBlockKeys = Variant::kConfig.block_keys;
  static constexpr int kStages = Variant::kConfig.stages;
  static constexpr int kQStages = Variant::kConfig.q_stages;
  static constexpr int kStagedColumns = Variant::kConfig.staged_columns;
  static constexpr int kEarlyWeights = Variant::kConfig.early_weights;
  static constexpr bool kDecode = Variant::kConfig.decode;
  static constexpr bool kPingPong = Variant::kConfig.ping_pong;
  static constexpr unsigned kFeatures = Variant::kConfig.features;
  static constexpr bool kScoreOptions = Variant::kConfig.score_options;
  static constexpr bool kPolynomialCap = kScoreOptions && Variant::kConfig.polynomial_cap;
  static constexpr bool kIntegerMax = Variant::kConfig.integer_max;
  static constexpr bool kStagesRanges = Variant::kConfig.stages_ranges;
  static constexpr bool kSkips = (kFeatures & kBlockMask) != 0;

  static constexpr bool kDrops = (kFeatures & kDropout) != 0;
  static constexpr int kConsumerWarps = 4 * kWarpgroups;
  using Warps = Roles<kWarpgroups, kFeatures != 0 || kDecode, Variant::kConfig.ctas_per_sm>;

  static_assert(kBlockKeys / 2 + kBlockKeys / 4 + kValueDim / 2 + kEarlyWeights < Warps::kConsumerRegisters,
                "S, P and O do not fit a consumer's registers");
  static_assert(!kDecode || kStagedColumns == 0, "packed rows are not one box");
  static_assert(!kDecode || kFeatures == 0);
  static_assert(!kSkips || (kWarpgroups * kWarpgroupRows == kMaskBlock && kMaskBlock % kBlockKeys == 0));

  using Queue = TileQueue<kWarpgroups, kStages>;
  using QTile = SharedTile<kWarpgroupRows, kHeadDim>;
  using KTile = SharedTile<kBlockKeys, kHeadDim>;
  using VTile = SharedTile<kBlockKeys, kValueDim>;

  QTile q[kWarpgroups][kQStages];
  KTile k[kStages];
  VTile v[kStages];
  [[no_unique_address]] Optional<(kStagedColumns > 0),
                                 SharedTile<kWarpRows, larger(kStagedColumns, 1)>[kConsumerWarps]>
      o;
  Queue queue;
  Range seen[kWarpgroups][kWarpgroupRows];  // with segments: by each row of the present tile

  Ring<kQStages> q_ring[kWarpgroups];  // filled by TMA, released by each of the warpgroup's warps
  Ring<kStages> k_ring;                // filled by TMA, released by every consumer warp
  Ring<kStages> v_ring;
  uint64_t tile_ending;  // with a block mask: K's producer tells the scheduler, once a tile
  uint32_t dropout_key;  // read at each step, which spares a register
};

}  // namespace attnbench::kernels::sm90
