// One consumer warpgroup of the forward kernel: 64 query rows of each tile. Step j:
//
//   1. Wait for K(j) and for this warpgroup's turn. Issue S = Q K(j)'.
//   2. Wait for V(j - 1). Issue O += P(j - 1) V(j - 1), and pass the turn on.
//   3. Wait for S and release K(j). Cap, mask, and start on the weights.
//   4. Wait for O and release V(j - 1). Finish P(j), under the next warpgroup's products.
//
// The pairing carries on across tiles: a tile's first Q K' goes with its predecessor's last P V.
//
// The serving kernel has these consumers too. What differs is overloaded on the kernel's parameters:
// kernel_pattern, tile_scale, takes_turns, stand_by, prepare_masks, mask_queries and store_output.
#pragma once

#include "common/softmax.cuh"
#include "sm90/forward_output.cuh"
#include "sm90/tile_io.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class ForwardConsumer {
  using Params = typename Shared::Params;
  using Tile = typename Shared::Queue::Tile;
  using Value = typename Shared::template Value<T>;

 public:
  __device__ __forceinline__ ForwardConsumer(const Params& params, Shared& shared, ConsumerThread thread)
      : params_(params),
        pattern_(kernel_pattern<Shared>(params)),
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
      sit_out({0, tiles_.own().begin});
      first_step<false>(nullptr);
      Range trailing{};
      const Tile* ended = nullptr;
      while (true) {
        int block = following(tiles_.own().begin);
#pragma unroll 1
        for (; block < tiles_.own().end; block = following(block)) later_step(block);
        trailing = {block, tiles_.blocks()};
        ended = &tiles_.tile();
        if (!trailing.empty()) break;
        next_tile();
        if (!kOverlapsTiles || !tiles_.own().holds(0)) break;
        if constexpr (kOverlapsTiles) first_step<true>(ended);
      }
      last_step(ended);
      if (!trailing.empty()) {
        sit_out(trailing);
        next_tile();
      }
    }
    if (Shared::kStagedColumns > 0) ptx::wait_stores_read();
  }

 private:
  static constexpr int kWarpgroups = Shared::kWarpgroups;
  static constexpr int kBlockKeys = Shared::kBlockKeys;
  static constexpr int kHeadDim = Shared::kHeadDim;
  static constexpr int kScores = kBlockKeys / 2;
  // Four warpgroups lack the registers for it, and fill each other's gaps instead.
  static constexpr bool kOverlapsTiles = kWarpgroups < 4;
  // Three lack them for a first block's weights beside its predecessor's, so they wait for P V before those.
  static constexpr bool kWaitsFirst = kWarpgroups == 3;

  // A tile's first block. With kOverlap, the tile `ended` still owes its last P * V and its output.
  template <bool kOverlap>
  __device__ __forceinline__ void first_step(const Tile* ended) {
    const int block = tiles_.own().begin;
    prepare_masks(params_, shared_, tiles_.tile(), thread_);
    q_ring().wait_full(q_at_);
    issue_products<kOverlap>();
    await_scores<kOverlap>(block);
    cap_and_mask(block, tiles_.unmasked(block));

    OnlineSoftmax before = softmax_;
    softmax_ = {};
    Weigher weigh{scale().log2};
    float unused[2];
    const bool fair = softmax_.raise<T>(scores_, weigh, unused);
    if constexpr (kOverlap && kWaitsFirst) await_output();
    draw_dropout(block);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores_[i] = weigh(scores_[i], i);
      softmax_.sum[fragment_half(i)] += scores_[i];
    }
    bet_.start(softmax_.sum, fair);
    if constexpr (kOverlap && !kWaitsFirst) {
      keep_before_wait(scores_, shared_.v_ring, v_at_);
      await_output();
    }
    round_all<Value>(p_, scores_);
    if constexpr (kOverlap) {
      before.finish();
      store_output<T>(params_, shared_, *ended, thread_, o_, before);
    }
    o_started_ = false;
    review_cap();
    drop_weights();
  }

  __device__ __forceinline__ void later_step(int block) {
    issue_products<true>();
    await_scores<true>(block);
    o_started_ = true;

    const bool betting = bet_.on();
    const bool unmasked = tiles_.unmasked(block);
    const Weigher weigh = softmax_.weigher(scale().log2);
    if constexpr (Shared::kPolynomialCap) {
      const bool mild = polynomial_serves_ & unmasked;
      if (mild && bet(block, CappingWeigher{params_.cap, {weigh.bias[0], weigh.bias[1]}})) return;
      cap_and_mask(block, unmasked);
      if (!mild && betting && bet(block, weigh)) return;
    } else {
      bool bets = true;
      if (!(betting & unmasked & !capped())) {  // one branch on the usual path
        cap_and_mask(block, unmasked);
        bets = betting;
      }
      if (bets && bet(block, weigh)) return;
    }
    weigh_by_maximum(block, weigh, !betting);
  }

  __device__ __forceinline__ void cap_and_mask(int block, bool unmasked) {
    if (capped()) cap_scores<T>(scores_, scale());
    if (!unmasked) mask(block);
  }

  // Makes P with the present references, and returns whether it may stand. The scores stay intact.
  template <typename Weigh>
  __device__ __forceinline__ bool bet(int block, const Weigh& weigh) {
    constexpr int kEarly = Shared::kEarlyWeights;
    float early[larger(kEarly, 1)];  // made while P V still runs
#pragma unroll
    for (int i = 0; i < kEarly; ++i) early[i] = weigh(scores_[i], i);
    if constexpr (kEarly > 0) keep_before_wait(early, shared_.v_ring, v_at_);
    await_output();  // P's registers are free from here
    // ptxas would put off V's release until most weights are made, which starves a ring of two stages. A
    // branch that is never taken keeps the release here. Dropout lacks the registers for it.
    if constexpr (kEarly > 0 && Shared::kStages == 2 && !Shared::kDrops) {
      uint32_t opaque[1] = {static_cast<uint32_t>(block)};
      ptx::pin(opaque);
      if (static_cast<int>(opaque[0]) < 0) return false;
    }

    draw_dropout(block);
    float block_sum[2];
    make_weights([&](int i) { return i < kEarly ? early[i % larger(kEarly, 1)] : weigh(scores_[i], i); },
                 block_sum);
    if (__builtin_expect(!__all_sync(kAllLanes, softmax_.holds(block_sum)), 0)) {
      bet_.lose();
      return false;
    }
    accept(block_sum);
    return true;
  }

  // The step with a running maximum. P V runs under the search for it, unless a lost bet has waited for that.
  __device__ __forceinline__ void weigh_by_maximum(int block, Weigher weigh, bool output_pending) {
    float correction[2];
    const bool fair = Shared::kIntegerMax ? softmax_.raise_by_bits<T>(scores_, weigh, correction)
                                          : softmax_.raise<T>(scores_, weigh, correction);
    bet_.observe(correction, fair);
    await_output(output_pending);

    draw_dropout(block);
    // In one run of code, the rescaling fills the gaps between the exponentials.
    float block_sum[2];
    make_weights([&](int i) { return weigh(scores_[i], i); }, block_sum);
    scale_rows(o_, correction);
    accept(block_sum);
    review_cap();
  }

  // After a step that may have moved the references.
  __device__ __forceinline__ void review_cap() {
    if constexpr (Shared::kPolynomialCap) {
      const auto serves = [&](int half) { return params_.cap.serves(softmax_.reference[half]); };
      polynomial_serves_ = __all_sync(kAllLanes, bet_.on() & serves(0) & serves(1));
    }
  }

  template <typename Weight>
  __device__ __forceinline__ void make_weights(Weight weight, float (&block_sum)[2]) {
#pragma unroll
    for (int i = 0; i < kScores; i += 2) {
      const float low = weight(i);
      const float high = weight(i + 1);
      float& sum = block_sum[fragment_half(i)];
      sum = i < 4 ? low + high : sum + (low + high);
      p_[i / 2] = round_pair<Value>(low, high);
    }
    ptx::pin(p_);
  }

  __device__ __forceinline__ void accept(const float (&block_sum)[2]) {
    softmax_.accept(block_sum);
    drop_weights();
  }

  // The generator's wide multiplications hold up the tensor cores, so they gain nothing by running earlier.
  __device__ __forceinline__ void draw_dropout(int block) {
    if constexpr (Shared::kDrops) {
      const Tile& tile = tiles_.tile();
      dropout_.draw(pattern_.dropout.with_key(shared_.dropout_key),
                    tile.batch * params_.out.heads + tile.head,
                    params_.schedule.first_token(tile, thread_.warpgroup) + kWarpRows * thread_.warp,
                    tile.first_column(block, kBlockKeys), thread_.lane);
    }
  }

  __device__ __forceinline__ void drop_weights() {
    if (Shared::kDrops) dropout_.apply(p_);
  }

  __device__ __forceinline__ int after(int block) {
    return tiles_.after(block, kBlockKeys, pattern_);
  }

  // The same for the block of the latest step, which looked it up while it waited.
  __device__ __forceinline__ int following(int block) const {
    return Shared::kSkips ? following_ : block + 1;
  }

  // The last P * V of the tile `ended`, when no next block follows at once.
  __device__ __forceinline__ void last_step(const Tile* ended) {
    issue_output();
    softmax_.finish();
    await_output();
    store_output<T>(params_, shared_, *ended, thread_, o_, softmax_);
  }

  __device__ __forceinline__ void next_tile() {
    tiles_.next();
    takes_turns_ = takes_turns(params_, tiles_.tile());
  }

  // Lets blocks go by that only other warpgroups need.
  __device__ __forceinline__ void sit_out(Range blocks) {
#pragma unroll 1
    for (int block = blocks.begin; block < blocks.end; block = after(block)) {
      if (takes_turns_) ping_pong_.wait_turn();
      if (takes_turns_) ping_pong_.pass_turn();
      shared_.k_ring.wait_full(k_at_);
      shared_.k_ring.release(k_at_, thread_.lane);
      shared_.v_ring.wait_full(v_at_);
      shared_.v_ring.release(v_at_, thread_.lane);
    }
  }

  __device__ __forceinline__ void skip_tile() {
    if (!stand_by<T>(params_, shared_, tiles_.tile(), thread_, o_, q_at_, k_at_, v_at_))
      sit_out({0, tiles_.blocks()});
    next_tile();
  }

  template <bool kWithOutput>
  __device__ __forceinline__ void issue_products() {
    shared_.k_ring.wait_full(k_at_);
    if (takes_turns_) ping_pong_.wait_turn();
    const OverColumns<kBlockKeys> k{shared_.k[0].address(), k_at_.stage() * Shared::KTile::kBytes};
    ptx::wgmma_fence();
    const OverColumns<kWarpgroupRows> q{shared_.q[thread_.warpgroup][0].address(),
                                        q_at_.stage() * Shared::QTile::kBytes};
    multiply<T, kHeadDim>(scores_, q, k, false);
    ptx::wgmma_commit();
    if constexpr (kWithOutput) issue_output();
    if (takes_turns_) ping_pong_.pass_turn();
  }

  __device__ __forceinline__ void issue_output() {
    shared_.v_ring.wait_full(v_at_);
    ptx::pin(o_);
    ptx::pin(p_);
    ptx::wgmma_fence();
    const OverRows<kBlockKeys> v{shared_.v[0].address(), v_at_.stage() * Shared::VTile::kBytes};
    if constexpr (Shared::kValueDim / 2 < Shared::Warps::kLaunchRegisters) {
      multiply<Value, kBlockKeys>(o_, p_, v, o_started_);
    } else {
      multiply_in_halves<Value, kBlockKeys>(o_, p_, v, o_started_);
    }
    ptx::wgmma_commit();
  }

  template <bool kOutputPending>
  __device__ __forceinline__ void await_scores(int block) {
    if constexpr (Shared::kSkips) following_ = after(block);
    ptx::wgmma_wait<kOutputPending ? 1 : 0>();
    ptx::pin(scores_);
    shared_.k_ring.release(k_at_, thread_.lane);
    release_q(block == tiles_.own().end - 1);
  }

  __device__ __forceinline__ void await_output(bool pending = true) {
    ptx::wgmma_wait<0>();
    ptx::pin(o_);
    ptx::pin(p_);
    shared_.v_ring.release_if(v_at_, pending && thread_.lane == 0);
    if (pending) v_at_.advance();
  }

  __device__ __forceinline__ ScoreScale scale() const {
    return tile_scale<Shared>(params_, tiles_.tile());
  }

  __device__ __forceinline__ bool capped() const {
    return Shared::kScoreOptions && params_.out.scale.capped();
  }

  __device__ __forceinline__ void mask(int block) {
    const Tile& tile = tiles_.tile();
    mask_queries(params_, shared_, tile, thread_, scores_, tile.first_column(block, kBlockKeys));
    __syncwarp();
  }

  __device__ __forceinline__ void release_q(bool done) {
    q_ring().release_if(q_at_, done && thread_.lane == 0);
    if (done) q_at_.advance();
  }

  __device__ __forceinline__ Ring<Shared::kQStages>& q_ring() const {
    return shared_.q_ring[thread_.warpgroup];
  }

  const Params& params_;
  const Pattern pattern_;
  Shared& shared_;
  const ConsumerThread thread_;

  const PingPong<(Shared::kPingPong ? kWarpgroups : 1)> ping_pong_;
  TileReader<typename Shared::Queue> tiles_;
  Cursor<Shared::kQStages> q_at_;
  Cursor<Shared::kStages> k_at_;
  Cursor<Shared::kStages> v_at_;

  bool takes_turns_ = takes_turns(params_, tiles_.tile());
  int following_ = 0;

  OnlineSoftmax softmax_;
  Bet bet_;
  bool polynomial_serves_ = false;  // for a bet on the next block
  bool o_started_ = false;          // until then, P * V overwrites O
  PairDropout<kScores> dropout_;
  float scores_[kScores];
  float o_[Shared::kValueDim / 2];
  uint32_t p_[kScores / 2];
};

}  // namespace attnbench::kernels::sm90
