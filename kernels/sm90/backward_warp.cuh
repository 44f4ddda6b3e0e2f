// What a consumer warp does in each of the Hopper backward designs: it follows the tiles, makes P and
// dS, and stores its resident rows' gradients.
#pragma once

#include "common/softmax.cuh"
#include "common/store_rows.cuh"
#include "sm90/backward_shared.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class BackwardWarp {
 public:
  using Kept = KeptElements<Shared::kWidth / 2, Shared::kKeysResident>;

  __device__ __forceinline__ BackwardWarp(const BackwardWork& work, Shared& shared, ConsumerThread thread)
      : tiles(shared.queue, row_group(thread)),
        row(kWarpgroupRows * row_group(thread) + kWarpRows * thread.warp),
        work_(work),
        pattern_(Shared::pattern_of(work)),
        dropout_key_(shared.dropout_key),
        lane_(thread.lane) {}

  // The next block that is not skipped.
  __device__ __forceinline__ int after(int block) { return tiles.after(block, kWidth, pattern_); }

  // Caps and masks the products.
  template <int kCount>
  __device__ __forceinline__ void make_scores(float (&scores)[kCount], int block, bool ragged = false) const {
    if constexpr (Shared::kCaps) cap_scores<T>(scores, work_.scale);
    if (tiles.unmasked(block) & !ragged) return;
    const Tile& tile = tiles.tile();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      mask_row(scores, half, pattern_.of_entry(tile.batch), token(half),
               exists(half) ? tile.columns : Range{0, 0}, tile.first_column(block, kWidth), lane_);
    }
    __syncwarp();
  }

  __device__ __forceinline__ bool drops() const {
    return Shared::kFeatures == kDropout ||
           ((Shared::kFeatures & kDropout) != 0 && pattern_.dropout.active());
  }

  __device__ __forceinline__ Kept draw_dropout(int query_head, int block) const {
    if (!drops()) return {};
    const Tile& tile = tiles.tile();
    return Kept(pattern_.dropout.with_key(dropout_key_), work_.head_index(tile, query_head),
                tile.first_token + row, tile.first_column(block, kWidth), lane_);
  }

  // Under a softcap, make_ds does this.
  template <int kCount, typename Statistic>
  __device__ __forceinline__ void make_p(float (&scores)[kCount], Statistic lse_log2) const {
    if constexpr (!Shared::kCaps) scores_to_probabilities(scores, work_.scale.log2, lse_log2);
  }

  template <int kCount, typename Statistic>
  __device__ __forceinline__ void make_ds(float (&dp)[kCount], float (&p)[kCount], Statistic lse_log2,
                                          Statistic delta, Kept kept) const {
    const auto make = [&](auto... kept_or_none) {
      if constexpr (Shared::kCaps) {
        capped_dp_to_ds(dp, p, work_.scale.log2, lse_log2, delta, kept_or_none...);
      } else {
        dp_to_ds(dp, p, delta, kept_or_none...);
      }
    };
    // A branch here would make ptxas spill.
    if constexpr ((Shared::kFeatures & kDropout) != 0) {
      make(kept);
    } else {
      make();
    }
  }

  // Stores factor * gradient, and clears the accumulator for the next tile.
  template <int kCount>
  __device__ __forceinline__ void flush(float (&gradient)[kCount], float factor, const Gradient& to) const {
    const Tile& tile = tiles.tile();
#pragma unroll
    for (int i = 0; i < kCount; ++i) gradient[i] *= factor;
    if (to.sums.data != nullptr) {
      store_part<4, Shared::kKeysResident>(gradient, work_, to.sums, tile, tile.first_token + row, lane_);
    } else {
      const int head = work_.resident_head<Shared::kKeysResident>(tile);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_direct(gradient, half, row_of<T>(to.tensor, tile.batch, head, token(half)),
                     exists(half) ? to.channels : 0, lane_);
      }
    }
    clear(gradient);
    __syncwarp();
  }

  // Of one of the thread's two rows.
  __device__ __forceinline__ int token(int half) const {
    return tiles.tile().first_token + row + fragment_row(lane_, half);
  }
  __device__ __forceinline__ bool exists(int half) const {
    return Range{0, work_.schedule.rows}.holds(token(half));
  }

  TileReader<typename Shared::Queue> tiles;
  const int row;  // the warp's first, within a tile

 private:
  static constexpr int kWidth = Shared::kWidth;

  static __device__ __forceinline__ int row_group(ConsumerThread thread) {
    return Shared::kRowGroups > 1 ? thread.warpgroup : 0;
  }

  const BackwardWork& work_;
  const Pattern pattern_;
  const uint32_t& dropout_key_;
  const int lane_;
};

// A warpgroup's resident rows of one tensor. It holds their first kHeld channels in registers, which spares
// shared memory at each step.
template <typename T, typename Shared, int kChannels, int kHeld = smaller(kChannels, Shared::kHeldChannels)>
class ResidentRows {
 public:
  using Stage = SharedTile<Shared::kRows, kChannels>;

  __device__ __forceinline__ void read(const Stage& stage, int first_row, int lane) {
    if constexpr (kHeld > 0) stage.read_rows(held_, first_row, lane);
  }

  // Starts S or dP: these rows, which are `in_shared` too, times a streamed block.
  template <int kCount>
  __device__ __forceinline__ void issue(float (&product)[kCount], OverColumns<Shared::kRows> in_shared,
                                        OverColumns<Shared::kWidth> block) const {
    ptx::wgmma_fence();
    if constexpr (kHeld > 0) multiply<T, kHeld>(product, &held_[0], block, false);
    if constexpr (kHeld < kChannels) {
      const uint32_t rows_first = in_shared.first();
      const uint32_t block_first = block.first();
#pragma unroll
      for (int step = kHeld / 16; step < kChannels / 16; ++step) {
        ptx::wgmma<T, false, false>(product, in_shared.descriptor(rows_first, step),
                                    block.descriptor(block_first, step), step > 0);
      }
    }
    ptx::wgmma_commit();
  }

 private:
  static_assert(kChannels % 16 == 0 && kHeld % 16 == 0);
  uint32_t held_[larger(kHeld / 4, 1)];
};

// Turns dP into dS, where there was no room to keep P in fp32.
template <typename T, int kCount, typename Statistic>
__device__ __forceinline__ void rounded_p_to_ds(float (&dp)[kCount], const uint32_t (&rounded_p)[kCount / 2],
                                                Statistic delta) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    const float2 p = widen_pair<T>(rounded_p[i / 2]);
    dp[i] = p.x * (dp[i] - delta(i));
    dp[i + 1] = p.y * (dp[i + 1] - delta(i + 1));
  }
}

}  // namespace attnbench::kernels::sm90
