// One consumer warpgroup of a backward kernel that makes only its resident rows' gradients: dQ, or dK and dV.
// It has 64 rows of each tile. Step j:
//
//   1. Wait for this warpgroup's turn, and issue block j - 1's gradient products.
//   2. Wait for block j, issue S, and pass the turn on.
//   3. Wait for the gradients, release block j - 1, and issue dP.
//   4. Make P and dS, under the other warpgroup's products.
//
// At 192/128, dK and dV leave no room for S and dP at once. There step j is:
//
//   1. Issue dK for block j - 1, wait for it, and release Q(j - 1). Wait for block j, and issue S.
//   2. Make P and round it, under the other warpgroup's products.
//   3. Wait for this warpgroup's turn, and issue dV and dP, and pass the turn on.
//   4. Wait for both, make dS from the rounded P, and release dO(j).
#pragma once

#include "sm90/backward_deltas.cuh"
#include "sm90/backward_warp.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class BackwardConsumer {
 public:
  __device__ __forceinline__ BackwardConsumer(const BackwardWork& work, Shared& shared, ConsumerThread thread)
      : work_(work),
        shared_(shared),
        thread_(thread),
        ping_pong_(thread.warpgroup),
        warp_(work, shared, thread) {}

  __device__ __forceinline__ void run() {
    clear(dq_or_dk_);
    clear(d_v_);
    for (auto& tiles = warp_.tiles; tiles.blocks() > 0; tiles.next()) {
      open_tile();
      const Range own = tiles.own();
#pragma unroll 1
      for (int query_head = 0; query_head < (kKeysResident ? work_.query_heads : 1); ++query_head) {
        sit_out({0, own.begin});
        int block = own.begin;
        if (!own.empty()) {
          step<false>(query_head, block);
#pragma unroll 1
          for (block = warp_.after(block); block < own.end; block = warp_.after(block)) {
            step<true>(query_head, block);
          }
          issue_gradients();
          await_gradients<0>();
        }
        sit_out({block, tiles.blocks()});
      }
      if constexpr (!Shared::kResidentInRegisters) shared_.resident_ring.release(resident_at_, thread_.lane);
      warp_.flush(dq_or_dk_, work_.dq_dk_factor, kKeysResident ? work_.d_k : work_.d_q);
      if constexpr (kKeysResident) warp_.flush(d_v_, work_.dv_factor, work_.d_v);
    }
  }

 private:
  static constexpr int kHeadDim = Shared::kHeadDim;
  static constexpr int kValueDim = Shared::kValueDim;
  static constexpr int kWidth = Shared::kWidth;
  static constexpr bool kKeysResident = Shared::kKeysResident;
  static constexpr bool kOwesDv = kKeysResident && !Shared::kRoundsPFirst;  // at the end of a step

  __device__ __forceinline__ void await_resident() {
    shared_.resident_ring.wait_full(resident_at_);
    if constexpr (!kKeysResident) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = statistic_place(warp_.row + fragment_row(thread_.lane, half));
        lse_log2_.value[half] = shared_.resident_statistic[resident_at_.stage()][0][row];
        delta_.value[half] = shared_.resident_statistic[resident_at_.stage()][1][row];
      }
    }
  }

  __device__ __forceinline__ void await_resident_and_make_deltas() {
    if constexpr (Shared::kDeltas != Deltas::kRead) {
      const DeltaMaker<T, Shared> maker(work_, warp_, thread_.lane);
      await_resident();
      maker.add_to(delta_, shared_, resident_at_.stage());
      shared_.delta_ring.wait_empty(delta_at_);
      __syncwarp();
      ptx::mbarrier_arrive_if(shared_.delta_ring.full_barrier(delta_at_), thread_.lane == 0);
      delta_at_.advance();
      clear(dq_or_dk_);  // again, so that its registers were free meanwhile
    }
  }

  __device__ __forceinline__ void open_tile() {
    if (Shared::kDeltas != Deltas::kRead && work_.late_deltas.stored != nullptr) {
      await_resident_and_make_deltas();
    } else {
      await_resident();
    }
    score_rows_.read(shared_.resident_score[resident_at_.stage()], warp_.row, thread_.lane);
    dp_rows_.read(shared_.resident_dp[resident_at_.stage()], warp_.row, thread_.lane);
    if constexpr (Shared::kResidentInRegisters) {
      ptx::fence_async_shared();  // the reads must be done before TMA may overwrite them
      __syncwarp();
      shared_.resident_ring.release(resident_at_, thread_.lane);
    }
  }

  // With kOwing, the block before still owes its gradient products. The cursors stay on a block until then.
  template <bool kOwing>
  __device__ __forceinline__ void step(int query_head, int block) {
    if constexpr (Shared::kRoundsPFirst) {
      step_rounding_p_first<kOwing>(block);
    } else {
      whole_step<kOwing>(query_head, block);
    }
  }

  template <bool kOwing>
  __device__ __forceinline__ void whole_step(int query_head, int block) {
    Cursor<Shared::kScoreStages> score_at = score_at_;
    Cursor<Shared::kDpStages> dp_at = dp_at_;
    if constexpr (kOwing) score_at.advance();
    if constexpr (kOwing && kKeysResident) dp_at.advance();

    float p[kWidth / 2];                                      // S, then P
    float ds[kWidth / 2];                                     // dP, then dS
    const auto kept = warp_.draw_dropout(query_head, block);  // while the registers are free
    ping_pong_.wait_turn();
    if constexpr (kOwing) issue_gradients();
    shared_.score.ring.wait_full(score_at);
    issue_scores(p, score_at);
    ping_pong_.pass_turn();  // early, so that the next warpgroup fills the gap before dP
    if constexpr (kOwing) await_gradients<1>();
    shared_.dp.ring.wait_full(dp_at);
    issue_dp(ds, dp_at);

    const auto lse_log2 = statistic(lse_log2_, shared_.score, score_at);
    ptx::wgmma_wait<1>();
    ptx::pin(p);
    warp_.make_scores(p, block);
    warp_.make_p(p, lse_log2);
    const auto delta = statistic(delta_, shared_.dp, dp_at);
    keep_before_wait(p, shared_.dp.ring, dp_at);

    ptx::wgmma_wait<0>();
    ptx::pin(ds);
    if constexpr (!kKeysResident) shared_.dp.ring.release(dp_at_, thread_.lane);
    warp_.make_ds(ds, p, lse_log2, delta, kept);
    round_all<T>(rounded_ds_, ds);
    if constexpr (kKeysResident) round_all<T>(rounded_p_, p);
  }

  template <bool kOwing>
  __device__ __forceinline__ void step_rounding_p_first(int block) {
    if constexpr (kOwing) {
      issue_gradients();
      await_gradients<0>();
    }
    float values[kWidth / 2];  // S, P, dP, then dS
    shared_.score.ring.wait_full(score_at_);
    issue_scores(values, score_at_);
    const auto lse_log2 = statistic(lse_log2_, shared_.score, score_at_);
    ptx::wgmma_wait<0>();
    ptx::pin(values);
    warp_.make_scores(values, block);
    warp_.make_p(values, lse_log2);
    round_all<T>(rounded_p_, values);
    ptx::pin(rounded_p_);

    shared_.dp.ring.wait_full(dp_at_);
    ping_pong_.wait_turn();
    ptx::pin(d_v_);
    ptx::wgmma_fence();
    multiply<T, kWidth>(d_v_, rounded_p_, Shared::over_block(shared_.dp_block, dp_at_), true);
    issue_dp(values, dp_at_);
    const auto delta = statistic(delta_, shared_.dp, dp_at_);
    ping_pong_.pass_turn();
    ptx::wgmma_wait<0>();
    ptx::pin(values);
    ptx::pin(d_v_);
    ptx::pin(rounded_p_);
    rounded_p_to_ds<T>(values, rounded_p_, delta);
    ptx::pin(values);
    __syncwarp();  // every lane has read its deltas
    shared_.dp.ring.release(dp_at_, thread_.lane);
    round_all<T>(rounded_ds_, values);
  }

  // Lets blocks go by that only the other warpgroup needs.
  __device__ __forceinline__ void sit_out(Range blocks) {
#pragma unroll 1
    for (int block = blocks.begin; block < blocks.end; block = warp_.after(block)) {
      ping_pong_.wait_turn();
      ping_pong_.pass_turn();
      shared_.score.ring.wait_full(score_at_);
      shared_.score.ring.release(score_at_, thread_.lane);
      shared_.dp.ring.wait_full(dp_at_);
      shared_.dp.ring.release(dp_at_, thread_.lane);
    }
  }

  __device__ __forceinline__ void issue_scores(float (&scores)[kWidth / 2],
                                               Cursor<Shared::kScoreStages> at) const {
    score_rows_.issue(scores, Shared::rows_of(shared_.resident_score, resident_at_, thread_.warpgroup),
                      Shared::over_head(shared_.score_block, at));
  }

  __device__ __forceinline__ void issue_dp(float (&dp)[kWidth / 2], Cursor<Shared::kDpStages> at) const {
    dp_rows_.issue(dp, Shared::rows_of(shared_.resident_dp, resident_at_, thread_.warpgroup),
                   Shared::over_head(shared_.dp_block, at));
  }

  __device__ __forceinline__ void issue_gradients() {
    pin_gradients();
    ptx::wgmma_fence();
    if constexpr (kOwesDv) {
      multiply<T, kWidth>(d_v_, rounded_p_, Shared::over_block(shared_.dp_block, dp_at_), true);
    }
    multiply<T, kWidth>(dq_or_dk_, rounded_ds_, Shared::over_block(shared_.score_block, score_at_), true);
    ptx::wgmma_commit();
  }

  template <int kPending>
  __device__ __forceinline__ void await_gradients() {
    ptx::wgmma_wait<kPending>();
    pin_gradients();
    shared_.score.ring.release(score_at_, thread_.lane);
    if constexpr (kOwesDv) shared_.dp.ring.release(dp_at_, thread_.lane);
  }

  __device__ __forceinline__ void pin_gradients() {
    ptx::pin(dq_or_dk_);
    ptx::pin(rounded_ds_);
    if constexpr (kOwesDv) {
      ptx::pin(d_v_);
      ptx::pin(rounded_p_);
    }
  }

  template <typename State, int kStages>
  __device__ __forceinline__ auto statistic(ByRow of_rows, const State& state, Cursor<kStages> at) const {
    if constexpr (kKeysResident) {
      return EarlyByColumn<Shared::kEarlyStatistics>({state.statistic[at.stage()], thread_.lane});
    } else {
      return of_rows;
    }
  }

  const BackwardWork& work_;
  Shared& shared_;
  const ConsumerThread thread_;
  const PingPong<Shared::kWarpgroups> ping_pong_;
  BackwardWarp<T, Shared> warp_;
  Cursor<Shared::kResidentStages> resident_at_;
  Cursor<Shared::kScoreStages> score_at_;
  Cursor<Shared::kDpStages> dp_at_;
  Cursor<1> delta_at_;

  ByRow lse_log2_{};
  ByRow delta_{};
  ResidentRows<T, Shared, kHeadDim> score_rows_;
  ResidentRows<T, Shared, kValueDim> dp_rows_;

  uint32_t rounded_p_[kWidth / 4];
  uint32_t rounded_ds_[kWidth / 4];
  float dq_or_dk_[kHeadDim / 2];
  float d_v_[kValueDim / 2];
};

}  // namespace attnbench::kernels::sm90
