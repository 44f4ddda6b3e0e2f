// One consumer warpgroup of a backward kernel: 64 kept rows of each tile.
//
// In its turn it issues block j - 1's gradient products and block j's S and dP. It then makes P and dS under
// the other warpgroups' products.
#pragma once

#include "common/softmax_gradient.cuh"
#include "sm90/backward_rows.cuh"
#include "sm90/backward_shared.cuh"
#include "sm90/gemm.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class BackwardConsumer {
 public:
  __device__ __forceinline__ BackwardConsumer(const BackwardParams& params, Shared& shared, Seat seat)
      : params_(params),
        shared_(shared),
        seat_(seat),
        turns_(seat.warpgroup),
        tiles_(shared.queue, seat.warpgroup) {}

  __device__ __forceinline__ void run() {
    for (; tiles_.blocks() > 0; tiles_.next()) {
      open_tile();
      // dQ needs every key's dS, so then no warpgroup skips a block.
      const Range own = kAddsDq ? Range{0, tiles_.blocks()} : tiles_.own();
#pragma unroll 1
      for (int member = 0; member < (kKeepsKeys ? params_.members : 1); ++member) {
        sit_out({0, own.begin});
        int block = own.begin;
        if (!own.empty()) {
          step<false>(member, block);
#pragma unroll 1
          for (block = after(block); block < own.end; block = after(block)) step<true>(member, block);
          last_step(member, own.end - 1);
        }
        sit_out({block, tiles_.blocks()});
      }
      if constexpr (!kReleasesKeptEarly) shared_.kept_ring.release(kept_at_, seat_.lane);
      rows().template flush<T>(score_gradient_, params_.scale, params_.score_gradient);
      if constexpr (kKeepsKeys)
        rows().template flush<T>(d_v_, Shared::kPatterned ? params_.pattern.dropout.scale<float>() : 1.F,
                                 params_.d_v);
    }
    if constexpr (kAddsDq) ptx::wait_stores_read();
  }

 private:
  static constexpr int kHeadDim = Shared::kHeadDim;
  static constexpr int kWidth = Shared::kWidth;
  static constexpr int kRows = Shared::kRows;
  static constexpr bool kKeepsKeys = Shared::kKeepsKeys;
  static constexpr bool kAddsDq = Shared::kMakes == Makes::kAll;
  static constexpr bool kReleasesKeptEarly = Shared::kKeptInRegisters && !kAddsDq;
  using KeptRegisters = Optional<Shared::kKeptInRegisters, uint32_t[round_up(kHeadDim, 16) / 4]>;

  __device__ __forceinline__ void open_tile() {
    shared_.kept_ring.wait_full(kept_at_);
    if constexpr (!kKeepsKeys) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = warp_row() + fragment_row(seat_.lane, half);
        lse_log2_.value[half] = shared_.kept_statistic[kept_at_.stage()][0][row];
        delta_.value[half] = shared_.kept_statistic[kept_at_.stage()][1][row];
      }
    }
    if constexpr (Shared::kKeptInRegisters) {
      shared_.kept_score[kept_at_.stage()].read_rows(kept_score_, warp_row(), seat_.lane);
      shared_.kept_dp[kept_at_.stage()].read_rows(kept_dp_, warp_row(), seat_.lane);
    }
    if constexpr (kReleasesKeptEarly) {
      ptx::fence_async_shared();  // the reads must be done before TMA may overwrite them
      __syncwarp();
      shared_.kept_ring.release(kept_at_, seat_.lane);
    }
  }

  // With kOwing, the block before still owes its gradient products. The cursors stay on a block until then.
  template <bool kOwing>
  __device__ __forceinline__ void step(int member, int block) {
    Cursor<Shared::kScoreStages> score_at = score_at_;
    Cursor<Shared::kDpStages> dp_at = dp_at_;
    if constexpr (kOwing) score_at.advance();
    if constexpr (kOwing && kKeepsKeys) dp_at.advance();

    turns_.take();
    if constexpr (kOwing) issue_gradients();
    if constexpr (kOwing && kAddsDq) {
      issue_dq();
      await_gradients<1>();  // frees the registers that S needs
    }
    shared_.score.ring.wait_full(score_at);
    issue_over_head(p_, kept_score_, shared_.kept_score, shared_.score_block, score_at.stage());
    turns_.pass();  // early, so that the next warpgroup fills the gap before dP
    if constexpr (kOwing && kAddsDq) {
      add_dq<1>(member, block - 1);
    } else if constexpr (kOwing) {
      await_gradients<1>();
    }
    shared_.dp.ring.wait_full(dp_at);
    issue_over_head(ds_, kept_dp_, shared_.kept_dp, shared_.dp_block, dp_at.stage());

    const bool drops = Shared::kPatterned && params_.pattern.dropout.active();
    ElementBits<kWidth / 2> kept{};
    if (drops) {
      const Tile& tile = tiles_.tile();
      kept = kept_elements<kWidth / 2, kKeepsKeys>(params_.pattern.dropout, head_index(member),
                                                   tile.first_token + warp_row(),
                                                   tile.first_column(block, kWidth), seat_.lane);
    }
    ptx::wgmma_wait<1>();
    ptx::pin(p_);
    // A key past the end is a row of zeros whose P may overflow, which only dQ would notice.
    const bool ragged = kAddsDq && tiles_.tile().first_token + kRows > params_.schedule.rows;
    if (!tiles_.unmasked(block) || ragged) rows().template mask<Shared::kPatterned>(p_, block);
    scores_to_probabilities(p_, params_.scale_log2, statistic(lse_log2_, shared_.score, score_at));
    keep_before_wait(p_, shared_.dp.ring, dp_at);

    ptx::wgmma_wait<0>();
    ptx::pin(ds_);
    if constexpr (!kKeepsKeys) shared_.dp.ring.release(dp_at_, seat_.lane);
    if (drops) {
      dp_to_ds(ds_, p_, statistic(delta_, shared_.dp, dp_at), kept, params_.pattern.dropout.scale<float>());
    } else {
      dp_to_ds(ds_, p_, statistic(delta_, shared_.dp, dp_at));
    }
    pack_all<T>(packed_ds_, ds_);
    if constexpr (kKeepsKeys) pack_all<T>(packed_p_, p_);
    if constexpr (kAddsDq) share_ds();
  }

  __device__ __forceinline__ void last_step(int member, int block) {
    issue_gradients();
    if constexpr (kAddsDq) {
      issue_dq();
      await_gradients<1>();
      add_dq<0>(member, block);
    } else {
      await_gradients<0>();
    }
  }

  // Lets blocks go by that only other warpgroups need.
  __device__ __forceinline__ void sit_out(Range blocks) {
#pragma unroll 1
    for (int block = blocks.begin; block < blocks.end; block = after(block)) {
      turns_.take();
      turns_.pass();
      shared_.score.ring.wait_full(score_at_);
      shared_.score.ring.release(score_at_, seat_.lane);
      shared_.dp.ring.wait_full(dp_at_);
      shared_.dp.ring.release(dp_at_, seat_.lane);
    }
  }

  // S or dP: kept rows times a streamed block, summed over the head.
  __device__ __forceinline__ void issue_over_head(float (&product)[kWidth / 2], KeptRegisters& in_registers,
                                                  const typename Shared::KeptTile* kept,
                                                  const typename Shared::Block* blocks, uint32_t stage) {
    const OverColumns<kWidth> block{blocks->address(), stage * Shared::Block::kBytes};
    ptx::wgmma_fence();
    if constexpr (Shared::kKeptInRegisters) {
      multiply<T, kHeadDim>(product, in_registers, block, false);
    } else {
      const OverColumns<kRows> own{kept->address(kWarpgroupRows * seat_.warpgroup),
                                   kept_at_.stage() * Shared::KeptTile::kBytes};
      multiply<T, kHeadDim>(product, own, block, false);
    }
    ptx::wgmma_commit();
  }

  __device__ __forceinline__ void issue_gradients() {
    constexpr uint32_t kBytes = Shared::Block::kBytes;
    pin_gradients();
    ptx::wgmma_fence();
    if constexpr (kKeepsKeys) {
      multiply<T, kWidth>(d_v_, packed_p_,
                          OverRows<kWidth>{shared_.dp_block->address(), dp_at_.stage() * kBytes}, true);
    }
    multiply<T, kWidth>(score_gradient_, packed_ds_,
                        OverRows<kWidth>{shared_.score_block->address(), score_at_.stage() * kBytes}, true);
    ptx::wgmma_commit();
  }

  template <int kPending>
  __device__ __forceinline__ void await_gradients() {
    ptx::wgmma_wait<kPending>();
    pin_gradients();
    shared_.score.ring.release(score_at_, seat_.lane);
    if constexpr (kKeepsKeys) shared_.dp.ring.release(dp_at_, seat_.lane);
  }

  __device__ __forceinline__ void pin_gradients() {
    ptx::pin(score_gradient_);
    ptx::pin(packed_ds_);
    if constexpr (kKeepsKeys) {
      ptx::pin(d_v_);
      ptx::pin(packed_p_);
    }
  }

  // dQ sums over both warpgroups' keys, so dS goes through shared memory.
  __device__ __forceinline__ void share_ds() {
    shared_.exchange_ring.wait_empty(ds_at_);
    shared_.ds[ds_at_.stage()].write_rows(packed_ds_, warp_row(), seat_.lane);
    ptx::fence_async_shared();
    __syncwarp();
    ptx::mbarrier_arrive_if(shared_.exchange_ring.full_barrier(ds_at_), seat_.lane == 0);
  }

  // The warpgroups split a block's dQ by queries if it has 128, else by columns.
  __device__ __forceinline__ int dq_query_slab() const {
    return kWidth > kWarpgroupRows ? seat_.warpgroup : 0;
  }
  __device__ __forceinline__ int dq_column_slab() const {
    return kWidth > kWarpgroupRows ? 0 : seat_.warpgroup;
  }

  __device__ __forceinline__ void issue_dq() {
    const OverRows<kRows> ds{shared_.ds->address(0, dq_query_slab()),
                             ds_at_.stage() * Shared::DsTile::kBytes};
    const OverRows<kRows> k{shared_.kept_score->address(0, dq_column_slab()),
                            kept_at_.stage() * Shared::KeptTile::kBytes};
    shared_.exchange_ring.wait_full(ds_at_);
    ptx::wgmma_fence();
    multiply<T, kRows>(dq_, ds, k, false);
    ptx::wgmma_commit();
  }

  template <int kPending>
  __device__ __forceinline__ void add_dq(int member, int block) {
    const Tile& tile = tiles_.tile();
    const int token =
        tile.first_column(block, kWidth) + dq_query_slab() * kWarpgroupRows + seat_.warp * kWarpRows;
    float* piece =
        params_.buffers.dq_sums + params_.buffers.piece(head_index(member), token, dq_column_slab());
    ptx::wgmma_wait<kPending>();
    ptx::pin(dq_);
    shared_.exchange_ring.release(ds_at_, seat_.lane);
    Vector<float>* staging = shared_.dq[4 * seat_.warpgroup + seat_.warp];
    ptx::wait_stores_read();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPieceColumns / 2; i += 4) {
      staging[seat_.lane + piece_offset(0, i) / 4] = {dq_[i], dq_[i + 1], dq_[i + 2], dq_[i + 3]};
    }
    ptx::fence_async_shared();
    __syncwarp();
    if (ptx::elect_one()) {
      ptx::add_floats(piece, ptx::shared_address(staging), kPieceFloats * sizeof(float));
      ptx::commit_stores();
    }
    __syncwarp();
  }

  template <typename State, int kStages>
  __device__ __forceinline__ auto statistic(ByRow of_rows, const State& state, Cursor<kStages> at) const {
    if constexpr (kKeepsKeys) {
      return ByColumn{state.statistic[at.stage()], seat_.lane};
    } else {
      return of_rows;
    }
  }

  __device__ __forceinline__ int after(int block) {
    return tiles_.after(block, kWidth, sight_of<Shared::kPatterned>(params_.pattern));
  }

  __device__ __forceinline__ int head_index(int member) const {
    return tiles_.tile().batch * params_.heads + tiles_.tile().head * params_.members + member;
  }

  __device__ __forceinline__ int warp_row() const {
    return kWarpgroupRows * seat_.warpgroup + kWarpRows * seat_.warp;
  }
  __device__ __forceinline__ KeptRows rows() const {
    return {params_, tiles_.tile(), warp_row(), seat_.lane};
  }

  const BackwardParams& params_;
  Shared& shared_;
  const Seat seat_;
  const Turns<Shared::kWarpgroups> turns_;
  TileReader<typename Shared::Queue> tiles_;
  Cursor<Shared::kKeptStages> kept_at_;
  Cursor<Shared::kScoreStages> score_at_;
  Cursor<Shared::kDpStages> dp_at_;
  Cursor<Shared::kDsStages> ds_at_;

  ByRow lse_log2_{};
  ByRow delta_{};
  KeptRegisters kept_score_;
  KeptRegisters kept_dp_;
  float p_[kWidth / 2];   // S, then P
  float ds_[kWidth / 2];  // dP, then dS
  uint32_t packed_p_[kWidth / 4];
  uint32_t packed_ds_[kWidth / 4];
  float score_gradient_[kHeadDim / 2] = {};
  float d_v_[kHeadDim / 2] = {};
  float dq_[kPieceColumns / 2];
};

}  // namespace attnbench::kernels::sm90
