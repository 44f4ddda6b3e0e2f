// One consumer warpgroup of the forward kernel: 64 query rows of each tile.
//
// A step issues S = Q * K(j) together with O += P(j - 1) * V(j - 1), then turns S into P(j). The warpgroups
// take turns to issue, so one's softmax runs under another's products. The pairing carries on across tiles:
// a tile's first Q * K goes with its predecessor's last P * V.
#pragma once

#include "common/masking.cuh"
#include "sm90/forward_output.cuh"
#include "sm90/gemm.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class ForwardConsumer {
 public:
  __device__ __forceinline__ ForwardConsumer(const ForwardParams& params, Shared& shared, Seat seat)
      : params_(params), shared_(shared), seat_(seat), turns_(seat.warpgroup), tiles_(shared.queue, seat.warpgroup) {}

  __device__ __forceinline__ void run() {
    while (tiles_.blocks() > 0) {
      if (tiles_.own().empty()) {
        skip_tile();
        continue;
      }
      sit_out(tiles_.own().begin);
      first_step<false>(nullptr);
      int trailing = 0;
      const Tile* ended = nullptr;
      while (true) {
#pragma unroll 1
        for (int block = tiles_.own().begin + 1; block < tiles_.own().end; ++block) later_step(block);
        trailing = tiles_.blocks() - tiles_.own().end;
        ended = &tiles_.tile();
        if (trailing > 0) break;
        tiles_.next();
        if (!tiles_.own().holds(0)) break;
        first_step<true>(ended);
      }
      last_step(ended);
      if (trailing > 0) {
        sit_out(trailing);
        tiles_.next();
      }
    }
    if (Shared::kStagedColumns > 0) ptx::wait_stores_read();
  }

 private:
  static constexpr int kWarpgroups = Shared::kWarpgroups;
  static constexpr int kBlockKeys = Shared::kBlockKeys;
  static constexpr int kHeadDim = Shared::kHeadDim;
  static constexpr int kScores = kBlockKeys / 2;

  // A tile's first block. With kOverlap, the tile `ended` still owes its last P * V and its output.
  template <bool kOverlap>
  __device__ __forceinline__ void first_step(const Tile* ended) {
    const int block = tiles_.own().begin;
    q_ring().wait_full(q_at_);
    if constexpr (Shared::kQInRegisters) {
      shared_.q[seat_.warpgroup][q_at_.stage()].read_rows(q_, kWarpRows * seat_.warp, seat_.lane);
    }
    issue_products<kOverlap>();
    await_scores<kOverlap>(block);
    if constexpr (Shared::kQInRegisters) release_q(true);

    const OnlineSoftmax before = softmax_;
    softmax_ = {};
    float unused[2];
    softmax_.absorb(scores_, params_.scale_log2, unused);
    if constexpr (kOverlap) {
      keep_before_wait(scores_, shared_.v_ring, v_at_);
      await_output();
    }
    pack_all<T>(p_, scores_);
    if constexpr (kOverlap) store_output<T>(params_, shared_, *ended, seat_, o_, before);
    o_started_ = false;
  }

  __device__ __forceinline__ void later_step(int block) {
    issue_products<true>();
    await_scores<true>(block);
    o_started_ = true;

    const float scale_log2 = params_.scale_log2;
    float early[larger(Shared::kEarlyWeights, 1)];
    if constexpr (Shared::kEarlyWeights > 0) {
#pragma unroll
      for (int i = 0; i < Shared::kEarlyWeights; ++i) early[i] = softmax_.try_weight(scores_[i], i, scale_log2);
      keep_before_wait(early, shared_.v_ring, v_at_);
    }
    await_output();  // P's registers are free from here

    float block_sum[2];
#pragma unroll
    for (int i = 0; i < kScores; i += 2) {
      const bool ready = i < Shared::kEarlyWeights;
      const float low = ready ? early[ready ? i : 0] : softmax_.try_weight(scores_[i], i, scale_log2);
      const float high = ready ? early[ready ? i + 1 : 0] : softmax_.try_weight(scores_[i + 1], i, scale_log2);
      float& sum = block_sum[fragment_half(i)];
      sum = i < 4 ? low + high : sum + (low + high);
      p_[i / 2] = pack<T>(low, high);
    }
    ptx::pin(p_);
    if (__builtin_expect(softmax_.accept<T>(block_sum, scale_log2), 1)) return;

    float correction[2];
    softmax_.absorb(scores_, scale_log2, correction);
    pack_all<T>(p_, scores_);
    scale_rows(o_, correction);
  }

  // The last P * V of the tile `ended`, when no next block follows at once.
  __device__ __forceinline__ void last_step(const Tile* ended) {
    issue_output();
    await_output();
    store_output<T>(params_, shared_, *ended, seat_, o_, softmax_);
  }

  // Lets blocks go by that only other warpgroups need.
  __device__ __forceinline__ void sit_out(int blocks) {
#pragma unroll 1
    for (; blocks > 0; --blocks) {
      turns_.take();
      turns_.pass();
      shared_.k_ring.wait_full(k_at_);
      shared_.k_ring.release(k_at_, seat_.lane);
      shared_.v_ring.wait_full(v_at_);
      shared_.v_ring.release(v_at_, seat_.lane);
    }
  }

  __device__ __forceinline__ void skip_tile() {
    q_ring().wait_full(q_at_);
    release_q(true);
    sit_out(tiles_.blocks());
    tiles_.next();
  }

  template <bool kWithOutput>
  __device__ __forceinline__ void issue_products() {
    shared_.k_ring.wait_full(k_at_);
    turns_.take();
    const OverColumns<kBlockKeys> k{shared_.k[0].address(), k_at_.stage() * Shared::KvTile::kBytes};
    ptx::wgmma_fence();
    if constexpr (Shared::kQInRegisters) {
      multiply<T, kHeadDim>(scores_, q_, k, false);
    } else {
      const OverColumns<kWarpgroupRows> q{shared_.q[seat_.warpgroup][0].address(), q_at_.stage() * Shared::QTile::kBytes};
      multiply<T, kHeadDim>(scores_, q, k, false);
    }
    ptx::wgmma_commit();
    if (Shared::kTurn == 1) turns_.pass();
    if constexpr (kWithOutput) issue_output();
    if (Shared::kTurn != 1) turns_.pass();
  }

  __device__ __forceinline__ void issue_output() {
    shared_.v_ring.wait_full(v_at_);
    ptx::pin(o_);
    ptx::pin(p_);
    ptx::wgmma_fence();
    const OverRows<kBlockKeys> v{shared_.v[0].address(), v_at_.stage() * Shared::KvTile::kBytes};
    multiply<T, kBlockKeys>(o_, p_, v, o_started_);
    ptx::wgmma_commit();
  }

  template <bool kOutputPending>
  __device__ __forceinline__ void await_scores(int block) {
    ptx::wgmma_wait<kOutputPending ? 1 : 0>();
    ptx::pin(scores_);
    shared_.k_ring.release(k_at_, seat_.lane);
    if constexpr (!Shared::kQInRegisters) release_q(block == tiles_.own().end - 1);
    if (!tiles_.unmasked(block)) mask(block);
  }

  __device__ __forceinline__ void await_output() {
    ptx::wgmma_wait<0>();
    ptx::pin(o_);
    ptx::pin(p_);
    shared_.v_ring.release(v_at_, seat_.lane);
  }

  __device__ __forceinline__ void mask(int block) {
    const Tile& tile = tiles_.tile();
    Range columns[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = query_row<Shared>(params_.schedule, tile, seat_, half).token;
      columns[half] =
          params_.schedule.band.seen_by(token).within(tile.columns).shifted(-tile.columns.begin - block * kBlockKeys);
    }
    hide_outside(scores_, columns, seat_.lane, -kInfinity);
  }

  __device__ __forceinline__ void release_q(bool done) {
    q_ring().release_if(q_at_, done && seat_.lane == 0);
    if (done) q_at_.advance();
  }

  __device__ __forceinline__ Ring<Shared::kQStages>& q_ring() const { return shared_.q_ring[seat_.warpgroup]; }

  const ForwardParams& params_;
  Shared& shared_;
  const Seat seat_;

  const Turns<(Shared::kTurn > 0 ? kWarpgroups : 1)> turns_;
  TileReader<typename Shared::Queue> tiles_;
  Cursor<Shared::kQStages> q_at_;
  Cursor<Shared::kStages> k_at_;
  Cursor<Shared::kStages> v_at_;

  OnlineSoftmax softmax_;
  bool o_started_ = false;  // until then, P * V overwrites O
  float scores_[kScores];
  float o_[kHeadDim / 2];
  uint32_t p_[kScores / 2];
  Optional<Shared::kQInRegisters, uint32_t[round_up(kHeadDim, 16) / 4]> q_;
};

}  // namespace attnbench::kernels::sm90
