// One consumer warpgroup of the FP8 kernel. Its steps pair Q K(j)' with P(j - 1) V(j - 1), across tiles too,
// as in sm90/forward_consumer.cuh. What differs follows from e4m3's range, 2^-9 to 448, and from the
// accumulator's:
//
// - A score at the reference weighs 16, which leaves a bet room above and the tail room below.
// - Keys run from the last to the first, since a dominant first key would drown those that come after it.
// - O is flushed every so often: long_sum.cuh. If the keys since then were faint, the reference falls.
//
// The serving kernel has these consumers too. Each kernel's `rows_of` knows its rows' scales, keys and
// outputs.
#pragma once

#include "fp8/forward_params.hpp"
#include "fp8/long_sum.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::fp8 {

__device__ __forceinline__ sm90::SlabMaps slab_maps(const CUtensorMap& map, int columns) {
  return {map, map, box_pairs(columns)};
}

// The first key of the block that a tile takes as its number `step`.
ATTNBENCH_HOST_DEVICE int first_key_of_step(const Tile& tile, int step, int block_keys) {
  return tile.first_column(tile.blocks - 1 - step, block_keys);
}

template <typename Shared>
class ForwardConsumer {
  using Params = typename Shared::Params;

 public:
  __device__ __forceinline__ ForwardConsumer(const Params& params, Shared& shared,
                                             sm90::ConsumerThread thread)
      : params_(params),
        shared_(shared),
        thread_(thread),
        ping_pong_(thread.warpgroup),
        tiles_(shared.queue, thread.warpgroup) {}

  __device__ __forceinline__ void run() {
    while (tiles_.blocks() > 0) {
      if (tiles_.own().empty()) {
        skip_tile();
        continue;
      }
      sit_out(tiles_.own().begin);
      first_step<false>();
      int trailing = 0;
      while (true) {
        later_steps();
        trailing = tiles_.blocks() - tiles_.own().end;
        if (trailing != 0) break;
        tiles_.next();
        if (!tiles_.own().holds(0)) break;
        first_step<true>();
      }
      issue_output();
      await_output();
      store(tiles_.number() - (trailing == 0 ? 1 : 0), softmax_);
      sit_out(trailing);
      if (trailing != 0) tiles_.next();
    }
    ptx::wait_stores_read();
  }

 private:
  using T = __nv_bfloat16;  // of O, and for the softmax's limits
  static constexpr int kBlockKeys = Shared::kBlockKeys;
  static constexpr int kScores = kBlockKeys / 2;
  static constexpr int kOutputs = Shared::kValueDim / 2;
  static constexpr int kEarlyWeights = Shared::kEarlyWeights;
  static constexpr int kFlushSteps = kFlushKeys / kBlockKeys;
  static constexpr bool kCapped = Shared::kCapped;
  static constexpr bool kStoresFirst = kOutputs > 64;  // there are no registers for two tiles' softmaxes
  static constexpr float kFallLog2 = 6;

  // With kOverlap, the tile before still owes its last P * V and its output.
  template <bool kOverlap>
  __device__ __forceinline__ void first_step() {
    const int step = tiles_.own().begin;
    q_ring().wait_full(q_at_);
    issue_products<kOverlap>();
    await_facts();
    scale_ = rows(tiles_.number()).scale(kCapped);
    __syncwarp();
    await_scores<kOverlap>(step);
    if constexpr (kOverlap && kStoresFirst) {
      await_output();
      store(tiles_.number() - 1, softmax_);
    }
    const bool unmasked = tiles_.unmasked(step);
    cap_and_mask(step, unmasked);

    const OnlineSoftmax before = softmax_;
    softmax_ = {};
    Weigher weigh{scale_log2()};
    float unused[2];
    const bool fair = softmax_.raise<T>(scores_, weigh, unused);
    lift(weigh);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores_[i] = weigh(scores_[i], i);
      softmax_.sum[fragment_half(i)] += scores_[i];
    }
    // The maximum of a few keys would lose its bet.
    bet_.start({softmax_.sum[0] / kLift, softmax_.sum[1] / kLift}, fair && unmasked);
    if constexpr (kOverlap && !kStoresFirst) {
      sm90::keep_before_wait(scores_, shared_.v_ring, v_at_);
      await_output();
    }
    pack_weights<0, kScores>(p_, [&](int i) { return scores_[i]; });
    ptx::pin(p_);
    if constexpr (kOverlap && !kStoresFirst) store(tiles_.number() - 1, before);
    o_started_ = false;
  }

  // O is a step behind, so a flush after step n of the warpgroup's own takes n blocks.
  __device__ __forceinline__ void later_steps() {
    for (int step = tiles_.own().begin + 1, flush_at = step + kFlushSteps;; flush_at += kFlushSteps) {
#pragma unroll 1
      for (const int end = smaller(flush_at, tiles_.own().end); step < end; ++step) later_step(step);
      if (__builtin_expect(step != flush_at, 1)) return;
      if (long_sum().flush(o_, softmax_, scale_log2(), step == tiles_.own().begin + 1 + kFlushSteps))
        bet_.rest();
    }
  }

  __device__ __forceinline__ void later_step(int step) {
    issue_products<true>();
    await_scores<true>(step);
    o_started_ = true;

    const bool unmasked = tiles_.unmasked(step);
    const bool bets = bet_.on() & unmasked;
    if constexpr (kCapped) cap_and_mask(step, unmasked);
    Weigher weigh = softmax_.weigher(scale_log2());
    if (__builtin_expect(bets, 1) && __builtin_expect(bet(weigh), 1)) return;

    if constexpr (!kCapped) cap_and_mask(step, unmasked);
    float correction[2];
    const bool fair = fall_and_raise(step, weigh, correction);
    bet_.observe(correction, fair && unmasked);
    lift(weigh);
    await_output(!bets);
    float sums[4];
    make_weights<0, kScores>(weigh, p_, sums);
    ptx::pin(p_);
    scale_rows(o_, correction);
    accept(sums);
  }

  // Makes P with the present references, and returns whether it may stand.
  __device__ __forceinline__ bool bet(Weigher weigh) {
    lift(weigh);
    uint32_t early[larger(kEarlyWeights / 4, 1)];
    float sums[4];
    make_weights<0, kEarlyWeights>(weigh, early, sums);
    if constexpr (kEarlyWeights > 0) {
      ptx::pin(sums);
      sm90::keep_before_wait(early, shared_.v_ring, v_at_);
    }
    await_output();  // P's registers are free from here
#pragma unroll
    for (int i = 0; i < kEarlyWeights / 4; ++i) p_[i] = early[i];
    make_weights<kEarlyWeights, kScores>(weigh, p_, sums);
    ptx::pin(p_);

    // No weight is above the sum that it is part of. A NaN never stands.
    const bool stands = __all_sync(kAllLanes, (sums[0] <= kLargestE4m3) & (sums[1] <= kLargestE4m3) &
                                                  (sums[2] <= kLargestE4m3) & (sums[3] <= kLargestE4m3));
    if (__builtin_expect(stands, 1)) {
      accept(sums);
    } else {
      bet_.lose();
    }
    return stands;
  }

  __device__ __forceinline__ void accept(const float (&sums)[4]) {
    softmax_.accept({sums[0] + sums[2], sums[1] + sums[3]});
  }

  __device__ __forceinline__ bool fall_and_raise(int step, Weigher& weigh, float (&correction)[2]) {
    const auto taken = static_cast<unsigned>(step - tiles_.own().begin - 1);
    const int faint = taken > 0 && taken % kFlushSteps == 0 ? long_sum().faint() : 0;
    float growth[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float was = softmax_.reference[half];
      const bool falls = (faint >> half & 1) != 0;
      if (falls) softmax_.reference[half] -= kFallLog2 * ptx::reciprocal(scale_log2());
      growth[half] = falls ? ptx::exp2((was - softmax_.reference[half]) * scale_log2()) : 1.F;
      softmax_.sum[half] *= growth[half];
    }
    const bool fair = softmax_.raise<T>(scores_, weigh, correction);
    correction[0] *= growth[0];
    correction[1] *= growth[1];
    return fair;
  }

  static __device__ __forceinline__ void lift(Weigher& weigh) {
    weigh.bias[0] += kLiftLog2;
    weigh.bias[1] += kLiftLog2;
  }

  // Makes weights kFirst to kEnd, and leaves the scores intact. Each row has two sums, so that equal weights
  // stay within e4m3.
  template <int kFirst, int kEnd, int kCount>
  __device__ __forceinline__ void make_weights(const Weigher& weigh, uint32_t (&fours)[kCount],
                                               float (&sums)[4]) const {
    pack_weights<kFirst, kEnd>(fours, [&](int i) {
      const float weight = weigh(scores_[i], i);
      float& sum = sums[i / 2 % 4];
      sum = i < 8 && i % 2 == 0 ? weight : sum + weight;
      return weight;
    });
  }

  // In the order of key_at. It asks for each weight once, in order.
  template <int kFirst, int kEnd, int kCount, typename Weight>
  static __device__ __forceinline__ void pack_weights(uint32_t (&fours)[kCount], Weight weight) {
    if constexpr (kFirst < kEnd) {
#pragma unroll
      for (int i = kFirst; i < kEnd; i += 8) {
        float eight[8];
#pragma unroll
        for (int j = 0; j < 8; ++j) eight[j] = weight(i + j);
        fours[i / 4] = round_to_e4m3(eight[0], eight[1], eight[4], eight[5]);
        fours[i / 4 + 1] = round_to_e4m3(eight[2], eight[3], eight[6], eight[7]);
      }
    }
  }

  __device__ __forceinline__ auto rows(uint32_t number) const {
    return shared_.rows_of(params_, number,
                           {thread_.warpgroup, thread_.warp, ptx::fresh_lane() & (kWarpThreads - 1)});
  }

  __device__ __forceinline__ void await_facts() const {
    if constexpr (Shared::kStagesFacts) shared_.fact_ring.wait_full({tiles_.number()});
  }

  __device__ __forceinline__ void release_facts(uint32_t number) const {
    __syncwarp();
    if constexpr (Shared::kStagesFacts) shared_.fact_ring.release_if({number}, thread_.lane == 0);
  }

  __device__ __forceinline__ float scale_log2() const {
    return kCapped ? params_.out.scale.log2 : scale_;
  }

  __device__ __forceinline__ void cap_and_mask(int step, bool unmasked) {
    if (!unmasked) rows(tiles_.number()).rescale(scores_);
    if constexpr (kCapped) cap_scores<T>(scores_, {0, scale_});
    if (!unmasked) rows(tiles_.number()).mask(scores_, first_key_of_step(tiles_.tile(), step, kBlockKeys));
  }

  __device__ __forceinline__ LongSum<kOutputs> long_sum() const {
    const sm90::ConsumerThread thread{thread_.warpgroup, thread_.warp, ptx::fresh_lane()};
    return {shared_.o[4 * thread.warpgroup + thread.warp], shared_.flushed[thread.warpgroup][thread.quad()],
            thread.lane};
  }

  __device__ __forceinline__ void store(uint32_t ended, OnlineSoftmax softmax) {
    if (__builtin_expect(shared_.queue.numbered(ended).share[thread_.warpgroup].blocks.size() > kFlushSteps,
                         0))
      long_sum().gather(o_, softmax, kCapped ? scale_log2() : rows(ended).scale(false));
    softmax.finish();
    rows(ended).store(o_, softmax, shared_.o[4 * thread_.warpgroup + thread_.warp]);
    release_facts(ended);
  }

  // Lets blocks go by that only other warpgroups need.
  __device__ __forceinline__ void sit_out(int blocks) {
#pragma unroll 1
    for (; blocks > 0; --blocks) {
      ping_pong_.wait_turn();
      ping_pong_.pass_turn();
      shared_.k_ring.wait_full(k_at_);
      shared_.k_ring.release(k_at_, thread_.lane);
      shared_.v_ring.wait_full(v_at_);
      shared_.v_ring.release(v_at_, thread_.lane);
    }
  }

  __device__ __forceinline__ void skip_tile() {
    if constexpr (Shared::kLoadsEveryQ) {
      q_ring().wait_full(q_at_);
      q_ring().release(q_at_, thread_.lane);
    }
    await_facts();
    release_facts(tiles_.number());
    sit_out(tiles_.blocks());
    tiles_.next();
  }

  template <bool kWithOutput>
  __device__ __forceinline__ void issue_products() {
    shared_.k_ring.wait_full(k_at_);
    ping_pong_.wait_turn();
    const sm90::OverColumns<kWarpgroupRows> q{shared_.q[thread_.warpgroup][0].address(),
                                              q_at_.stage() * Shared::QTile::kBytes};
    const sm90::OverColumns<kBlockKeys> k{shared_.k[0].address(), k_at_.stage() * Shared::KTile::kBytes};
    ptx::wgmma_fence();
    sm90::multiply<ptx::E4m3Pair, Shared::kHeadDim / 2>(scores_, q, k, false);
    ptx::wgmma_commit();
    if constexpr (kWithOutput) issue_output();
    ping_pong_.pass_turn();
  }

  __device__ __forceinline__ void issue_output() {
    shared_.v_ring.wait_full(v_at_);
    ptx::pin(o_);
    ptx::pin(p_);
    ptx::wgmma_fence();
    const sm90::OverColumns<Shared::kValueDim> v{shared_.v[0].address(),
                                                 v_at_.stage() * Shared::VTile::kBytes};
    sm90::multiply<ptx::E4m3Pair, kBlockKeys / 2>(o_, p_, v, o_started_);
    ptx::wgmma_commit();
  }

  template <bool kOutputPending>
  __device__ __forceinline__ void await_scores(int step) {
    ptx::wgmma_wait<kOutputPending ? 1 : 0>();
    ptx::pin(scores_);
    shared_.k_ring.release(k_at_, thread_.lane);
    const bool last = step == tiles_.own().end - 1;
    q_ring().release_if(q_at_, last && thread_.lane == 0);
    if (last) q_at_.advance();
  }

  __device__ __forceinline__ void await_output(bool pending = true) {
    ptx::wgmma_wait<0>();
    ptx::pin(o_);
    ptx::pin(p_);
    shared_.v_ring.release_if(v_at_, pending && thread_.lane == 0);
    if (pending) v_at_.advance();
  }

  __device__ __forceinline__ sm90::Ring<Shared::kQStages>& q_ring() const {
    return shared_.q_ring[thread_.warpgroup];
  }

  const Params& params_;
  Shared& shared_;
  const sm90::ConsumerThread thread_;

  const sm90::PingPong<(Shared::kPingPong ? Shared::kWarpgroups : 1)> ping_pong_;
  sm90::TileReader<typename Shared::Queue> tiles_;  // its blocks count steps
  sm90::Cursor<Shared::kQStages> q_at_;
  sm90::Cursor<Shared::kStages> k_at_;
  sm90::Cursor<Shared::kStages> v_at_;

  OnlineSoftmax softmax_;
  Bet bet_;
  float scale_ = 0;         // Rows::scale
  bool o_started_ = false;  // until then, P * V overwrites O
  float scores_[kScores];
  float o_[kOutputs];
  uint32_t p_[kScores / 4];
};

}  // namespace attnbench::kernels::fp8
