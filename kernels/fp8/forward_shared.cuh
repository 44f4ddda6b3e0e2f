// The FP8 forward kernel's budgets and shared memory.
#pragma once

#include "fp8/forward_output.cuh"
#include "fp8/long_sum.cuh"
#include "fp8/value_tile.cuh"
#include "sm90/landing_ring.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::fp8 {

template <typename Variant>
struct ForwardShared {
  using Params = ForwardParams;
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr int kWarpgroups = Variant::kConfig.warpgroups;
  static constexpr int kBlockKeys = Variant::kConfig.block_keys;
  static constexpr int kStages = Variant::kConfig.stages;
  static constexpr int kQStages = Variant::kConfig.q_stages;
  static constexpr int kFactStages = Variant::kConfig.fact_stages;
  static constexpr int kEarlyWeights = Variant::kConfig.early_weights;
  static constexpr bool kPingPong = Variant::kConfig.ping_pong;
  static constexpr bool kCapped = Variant::kConfig.features == kSoftcap;
  static constexpr bool kPrepared = Variant::kConfig.prepared;
  static constexpr bool kStagesFacts = !kPrepared;
  static constexpr bool kLoadsEveryQ = true;
  static constexpr int kTileRows = kWarpgroups * kWarpgroupRows;

  // Three consumers leave the producers enough without being asked, and could not spare more.
  using Warps = sm90::Roles<kWarpgroups, (!kPrepared && kWarpgroups < 3), Variant::kConfig.ctas_per_sm>;
  using Queue = sm90::TileQueue<kWarpgroups, kStages>;
  // A column is a pair of elements.
  using QTile = sm90::SharedTile<kWarpgroupRows, kHeadDim / 2>;
  using KTile = sm90::SharedTile<kBlockKeys, kHeadDim / 2>;
  using VTile = std::conditional_t<kPrepared, sm90::SharedTile<kValueDim, kBlockKeys / 2>,
                                   ValueTile<kBlockKeys, kValueDim>>;

  QTile q[kWarpgroups][kQStages];
  KTile k[kStages];
  VTile v[kStages];
  typename LongSum<kValueDim / 2>::Staging o[4 * kWarpgroups];
  Flushed flushed[kWarpgroups][kWarpgroupThreads / 4];
  Queue queue;
  [[no_unique_address]] Optional<!kPrepared, TokenFacts[kFactStages][kTileRows]> facts;

  sm90::Ring<kQStages> q_ring[kWarpgroups];  // filled by TMA, released by each of the warpgroup's warps
  sm90::Ring<kStages> k_ring;  // filled by TMA; this and the next two, released by every consumer warp
  std::conditional_t<kPrepared, sm90::Ring<kStages>, sm90::LandingRing<kStages>> v_ring;
  sm90::Ring<kFactStages> fact_ring;  // has a stage for each tile, by its number
  static_assert((kFactStages & (kFactStages - 1)) == 0 && (kQStages & (kQStages - 1)) == 0);

  __device__ __forceinline__ Rows<kPrepared> rows_of(const Params& params, uint32_t number,
                                                     sm90::ConsumerThread thread) const {
    const TokenFacts* staged = nullptr;
    if constexpr (kStagesFacts) staged = facts[number % kFactStages];
    return {params, queue.numbered(number).tile, staged, thread};
  }
};

}  // namespace attnbench::kernels::fp8
