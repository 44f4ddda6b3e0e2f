// A consumer warpgroup for heads so wide that dK and dV together do not fit its registers. Both warpgroups
// keep the same 64 keys. Step j:
//
//   The first   waits for block j, makes S and P, hands P over through shared memory, and adds to dV.
//   The second  waits for block j, makes dP, waits for P, makes dS, and adds to dK.
//
// That dependency keeps them out of phase, so they need no ping-pong. A weight is handed over times a
// softcap's slope, and negated if it is dropped.
#pragma once

#include "sm90/backward_warp.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared, bool kOwnsDv>
class WideConsumer {
 public:
  __device__ __forceinline__ WideConsumer(const BackwardWork& work, Shared& shared, ConsumerThread thread)
      : work_(work), shared_(shared), thread_(thread), warp_(work, shared, thread) {}

  __device__ __forceinline__ void run() {
    clear(gradient_);
    for (auto& tiles = warp_.tiles; tiles.blocks() > 0; tiles.next()) {
      shared_.resident_ring.wait_full(resident_at_);
      rows_.read(own(shared_.resident_score, shared_.resident_dp)[resident_at_.stage()], warp_.row,
                 thread_.lane);
#pragma unroll 1
      for (int query_head = 0; query_head < work_.query_heads; ++query_head) {
#pragma unroll 1
        for (int block = 0; block < tiles.blocks(); block = warp_.after(block)) {
          step(query_head, block, block == tiles.blocks() - 1 && query_head == work_.query_heads - 1);
        }
      }
      resident_at_.advance();
      warp_.flush(gradient_, own(work_.dv_factor, work_.dq_dk_factor), own(work_.d_v, work_.d_k));
    }
  }

 private:
  static constexpr int kDepth = kOwnsDv ? Shared::kHeadDim : Shared::kValueDim;     // of S or dP
  static constexpr int kChannels = kOwnsDv ? Shared::kValueDim : Shared::kHeadDim;  // of dV or dK
  static constexpr int kWidth = Shared::kWidth;
  static constexpr int kCount = kWidth / 2;
  using Statistic = EarlyByColumn<Shared::kEarlyStatistics>;
  static_assert(Shared::kScoreStages == Shared::kDpStages && Shared::kWarpgroups == 2);

  template <typename First, typename Second>
  static __device__ __forceinline__ auto& own(First& of_first, Second& of_second) {
    if constexpr (kOwnsDv) {
      return of_first;
    } else {
      return of_second;
    }
  }

  __device__ __forceinline__ void step(int query_head, int block, bool last) {
    // Each warpgroup multiplies by both streamed blocks, in opposite orders.
    auto& first_ring = own(shared_.score.ring, shared_.dp.ring);
    auto& second_ring = own(shared_.dp.ring, shared_.score.ring);

    first_ring.wait_full(at_);
    rows_.issue(values_, Shared::rows_of(own(shared_.resident_score, shared_.resident_dp), resident_at_, 0),
                Shared::over_head(own(shared_.score_block, shared_.dp_block), at_));
    second_ring.wait_full(at_);
    typename BackwardWarp<T, Shared>::Kept kept{};
    if constexpr (kOwnsDv) kept = warp_.draw_dropout(query_head, block);
    const Statistic statistic({own(shared_.score, shared_.dp).statistic[at_.stage()], thread_.lane});
    ptx::wgmma_wait<0>();
    ptx::pin(values_);
    shared_.resident_ring.release_if(resident_at_, last && thread_.lane == 0);

    if constexpr (kOwnsDv) {
      make_p(block, statistic, kept);
    } else {
      make_ds(statistic);
    }
    first_ring.release_if(at_, thread_.lane == 0);
    uint32_t rounded[kCount / 2];
    round_all<T>(rounded, values_);

    ptx::pin(rounded);
    ptx::pin(gradient_);
    ptx::wgmma_fence();
    multiply<T, kWidth>(gradient_, rounded,
                        Shared::over_block(own(shared_.dp_block, shared_.score_block), at_), true);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(gradient_);
    second_ring.release(at_, thread_.lane);
  }

  __device__ __forceinline__ void make_p(int block, const Statistic& lse_log2,
                                         typename BackwardWarp<T, Shared>::Kept kept) {
    warp_.make_scores(values_, block);
    shared_.exchange_ring.wait_empty(p_at_);
    float handed[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) handed[i] = Shared::kCaps ? cap_slope(values_[i]) : 1.F;
    scores_to_probabilities(values_, work_.scale.log2, lse_log2);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      handed[i] *= values_[i];
      if ((Shared::kFeatures & kDropout) != 0 && !kept[i]) {
        handed[i] = -handed[i];
        values_[i] = 0.F;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; i += 4) p_slot(i) = {handed[i], handed[i + 1], handed[i + 2], handed[i + 3]};
    __syncwarp();
    ptx::mbarrier_arrive_if(shared_.exchange_ring.full_barrier(p_at_), thread_.lane == 0);
    p_at_.advance();
  }

  __device__ __forceinline__ void make_ds(const Statistic& delta) {
    shared_.exchange_ring.wait_full(p_at_);
    float p[kCount];
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const Vector<float> four = p_slot(i);
#pragma unroll
      for (int j = 0; j < 4; ++j) p[i + j] = four.element[j];
    }
    if (warp_.drops()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        values_[i] = p[i] < 0.F ? 0.F : values_[i];
        p[i] = fabsf(p[i]);
      }
    }
    dp_to_ds(values_, p, delta);
    ptx::pin(values_);
    __syncwarp();
    shared_.exchange_ring.release(p_at_, thread_.lane);
  }

  // Shared with the same thread of the other warpgroup.
  __device__ __forceinline__ Vector<float>& p_slot(int i) const {
    return shared_.p[p_at_.stage()][i / 4][thread_.warp * kWarpThreads + thread_.lane];
  }

  const BackwardWork& work_;
  Shared& shared_;
  const ConsumerThread thread_;
  BackwardWarp<T, Shared> warp_;
  Cursor<Shared::kResidentStages> resident_at_;
  Cursor<Shared::kScoreStages> at_;
  Cursor<Shared::kDsStages> p_at_;

  ResidentRows<T, Shared, kDepth> rows_;
  float values_[kCount];  // S then P, or dP then dS
  float gradient_[kChannels / 2];
};

}  // namespace attnbench::kernels::sm90
