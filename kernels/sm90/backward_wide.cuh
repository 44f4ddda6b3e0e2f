// A consumer warpgroup for heads so wide that dK and dV together do not fit its registers.
//
// Both warpgroups keep the same 64 keys. The first makes S, P and dV, and hands P to the second, which makes
// dP, dS and dK. That dependency keeps them out of phase, so they need no turns.
#pragma once

#include "common/softmax_gradient.cuh"
#include "sm90/backward_rows.cuh"
#include "sm90/backward_shared.cuh"
#include "sm90/gemm.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class WideConsumer {
 public:
  __device__ __forceinline__ WideConsumer(const BackwardParams& params, Shared& shared, Seat seat)
      : params_(params), shared_(shared), seat_(seat), tiles_(shared.queue, 0) {}

  __device__ __forceinline__ void run() {
    for (; tiles_.blocks() > 0; tiles_.next()) {
      shared_.kept_ring.wait_full(kept_at_);
#pragma unroll 1
      for (int member = 0; member < params_.members; ++member) {
#pragma unroll 1
        for (int block = 0; block < tiles_.blocks(); ++block) {
          step(block, block == tiles_.blocks() - 1 && member == params_.members - 1);
        }
      }
      kept_at_.advance();
      rows().template flush<T>(gradient_, makes_dv() ? 1.F : params_.scale,
                               makes_dv() ? params_.d_v : params_.score_gradient);
    }
  }

 private:
  static constexpr int kHeadDim = Shared::kHeadDim;
  static constexpr int kWidth = Shared::kWidth;
  static constexpr int kCount = kWidth / 2;
  static_assert(Shared::kScoreStages == Shared::kDpStages && Shared::kWarpgroups == 2);

  __device__ __forceinline__ void step(int block, bool last) {
    // Each warpgroup multiplies by both streamed blocks, in opposite orders.
    const uint32_t q = shared_.score_block->address();
    const uint32_t d_o = shared_.dp_block->address();
    const uint32_t stage_offset = at_.stage() * Shared::Block::kBytes;
    const OverColumns<kWarpgroupRows> kept{(makes_dv() ? shared_.kept_score : shared_.kept_dp)->address(),
                                           kept_at_.stage() * Shared::KeptTile::kBytes};
    auto& first_ring = makes_dv() ? shared_.score.ring : shared_.dp.ring;
    auto& second_ring = makes_dv() ? shared_.dp.ring : shared_.score.ring;

    first_ring.wait_full(at_);
    ptx::wgmma_fence();
    multiply<T, kHeadDim>(values_, kept, OverColumns<kWidth>{makes_dv() ? q : d_o, stage_offset}, false);
    ptx::wgmma_commit();
    second_ring.wait_full(at_);
    ptx::wgmma_wait<0>();
    ptx::pin(values_);
    shared_.kept_ring.release_if(kept_at_, last && seat_.lane == 0);

    if (makes_dv()) {
      make_p(block);
    } else {
      make_ds();
    }
    first_ring.release_if(at_, seat_.lane == 0);
    uint32_t packed[kCount / 2];
    pack_all<T>(packed, values_);

    ptx::pin(packed);
    ptx::pin(gradient_);
    ptx::wgmma_fence();
    multiply<T, kWidth>(gradient_, packed, OverRows<kWidth>{makes_dv() ? d_o : q, stage_offset}, true);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(gradient_);
    second_ring.release(at_, seat_.lane);
  }

  __device__ __forceinline__ void make_p(int block) {
    if (!tiles_.unmasked(block)) rows().template mask<false>(values_, block);
    scores_to_probabilities(values_, params_.scale_log2,
                            ByColumn{shared_.score.statistic[at_.stage()], seat_.lane});
    shared_.exchange_ring.wait_empty(p_at_);
#pragma unroll
    for (int i = 0; i < kCount; i += 4)
      p_slot(i) = {values_[i], values_[i + 1], values_[i + 2], values_[i + 3]};
    __syncwarp();
    ptx::mbarrier_arrive_if(shared_.exchange_ring.full_barrier(p_at_), seat_.lane == 0);
    p_at_.advance();
  }

  __device__ __forceinline__ void make_ds() {
    shared_.exchange_ring.wait_full(p_at_);
    float p[kCount];
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const Vector<float> four = p_slot(i);
#pragma unroll
      for (int j = 0; j < 4; ++j) p[i + j] = four.element[j];
    }
    dp_to_ds(values_, p, ByColumn{shared_.dp.statistic[at_.stage()], seat_.lane});
    ptx::pin(values_);
    __syncwarp();
    shared_.exchange_ring.release(p_at_, seat_.lane);
  }

  // Shared with the thread in the same seat of the other warpgroup.
  __device__ __forceinline__ Vector<float>& p_slot(int i) const {
    return shared_.p[p_at_.stage()][i / 4][seat_.warp * kWarpThreads + seat_.lane];
  }

  __device__ __forceinline__ bool makes_dv() const {
    return seat_.warpgroup == 0;
  }
  __device__ __forceinline__ KeptRows rows() const {
    return {params_, tiles_.tile(), kWarpRows * seat_.warp, seat_.lane};
  }

  const BackwardParams& params_;
  Shared& shared_;
  const Seat seat_;
  TileReader<typename Shared::Queue> tiles_;
  Cursor<Shared::kKeptStages> kept_at_;
  Cursor<Shared::kScoreStages> at_;
  Cursor<Shared::kDsStages> p_at_;

  float values_[kCount];  // S then P, or dP then dS
  float gradient_[kHeadDim / 2] = {};
};

}  // namespace attnbench::kernels::sm90
