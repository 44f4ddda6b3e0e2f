// One consumer warpgroup of the backward kernel that makes all three gradients. It has 64 keys of each tile,
// and half of each block's dQ. Step j:
//
//   1. Wait for block j, and for this warpgroup's turn. Issue dQ(j - 2), then dV and dK for block j - 1.
//   2. Under those, put dS(j - 1) into shared memory. Wait for dQ, and add it to the sums.
//   3. Wait for dV and dK, and release block j - 1. Issue S, pass the turn on, and issue dP.
//   4. Make P and dS, under the other warpgroup's products.
//
// dQ needs both warpgroups' dS, and they are half a step apart. It runs a step late so that neither waits,
// and the turns alone guard dS's two buffers: each turn reads one, and writes its own half of the other.
//
// At 192/128, dK and dV leave no room for S and dP at once, or for dS beside dQ. There step j is:
//
//   1. Wait for block j, and for this warpgroup's turn. Put dS(j - 1) into shared memory.
//   2. Issue dQ(j - 2), then dK for block j - 1 from that copy. Wait for dQ, and add it to the sums.
//   3. Issue S, and pass the turn on. Wait for dK, and release Q(j - 1). Make P, and round it.
//   4. Issue dP and dV, and make dS from the rounded P. Wait for dV, and release dO(j).
//
// The products keep shared memory so busy that any other access to it takes as long as a small product. So
// each is started early, or under a product.
#pragma once

#include "sm90/backward_warp.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class AllGradientsConsumer {
 public:
  __device__ __forceinline__ AllGradientsConsumer(const BackwardWork& work, Shared& shared,
                                                  ConsumerThread thread)
      : work_(work),
        shared_(shared),
        thread_(thread),
        ping_pong_(thread.warpgroup),
        warp_(work, shared, thread) {}

  __device__ __forceinline__ void run() {
    clear(d_k_);
    clear(d_v_);
    for (; warp_.tiles.blocks() > 0; warp_.tiles.next()) {
      open_tile();
      step<0>();
      if (advance()) {
        step<1>();
#pragma unroll 1
        while (advance()) step<2>();
        last_gradients<true>();
      } else {
        last_gradients<false>();
      }
      last_dq();
      warp_.flush(d_k_, work_.dq_dk_factor, work_.d_k);
      warp_.flush(d_v_, work_.dv_factor, work_.d_v);
    }
  }

 private:
  static constexpr int kHeadDim = Shared::kHeadDim;
  static constexpr int kValueDim = Shared::kValueDim;
  static constexpr bool kRoundsPFirst = Shared::kRoundsPFirst;
  static constexpr int kWidth = Shared::kWidth;
  static constexpr int kRows = Shared::kRows;
  static constexpr int kPiecesAcross = slab_count(kHeadDim);
  // A wide block's dS takes so long to write that it starts under dQ, and not only under dV and dK.
  static constexpr bool kSharesEarly = kWidth > kWarpgroupRows;
  static_assert(Shared::kDsStages == 2 && Shared::kWarpgroups == 2 && Shared::kResidentStages == 1);
  // A warpgroup makes one piece of a block's dQ, and half of the third if there are three.
  static constexpr int kPieces = kWidth / kWarpgroupRows * kPiecesAcross;
  static_assert(kPieces == 2 || kPieces == 3);
  using Statistic = EarlyByColumn<Shared::kEarlyStatistics>;
  using DqPiece = float[kPieces * kPieceColumns / 4];

  __device__ __forceinline__ void open_tile() {
    const Tile& tile = warp_.tiles.tile();
    query_head_ = 0;
    block_ = 0;
    // A key past the end is a row of zeros whose P may overflow, which dQ would notice.
    ragged_ = tile.first_token + kRows > work_.schedule.rows;
    const int token = tile.columns.begin + dq_query_slab() * kWarpgroupRows + thread_.warp * kWarpRows;
    first_piece_ =
        uniform(work_.d_q.sums.piece(work_.head_index(tile, 0), token, dq_column_slab()) / kPieceFloats);
    shared_.resident_ring.wait_full(resident_at_);
    keys_.read(shared_.resident_score[0], warp_.row, thread_.lane);
  }

  // Moves on to the next block of this query head or the next. dQ needs every key's dS, so no warpgroup skips
  // a block that the other has.
  __device__ __forceinline__ bool advance() {
    block_ = warp_.after(block_);
    if (block_ < warp_.tiles.blocks()) return true;
    block_ = 0;
    first_piece_ += work_.d_q.sums.padded_tokens / kWarpRows * kPiecesAcross;
    return ++query_head_ < work_.query_heads;
  }

  // kOwing of this tile's blocks, up to two, still owe products.
  template <int kOwing>
  __device__ __forceinline__ void step() {
    if constexpr (kRoundsPFirst) {
      step_rounding_p_first<kOwing>();
    } else {
      whole_step<kOwing>();
    }
  }

  template <int kOwing>
  __device__ __forceinline__ void whole_step() {
    Cursor<Shared::kScoreStages> q_at = q_at_;
    Cursor<Shared::kDpStages> d_o_at = d_o_at_;
    if constexpr (kOwing > 0) {
      q_at.advance();
      d_o_at.advance();
    }
    const auto kept = warp_.draw_dropout(query_head_, block_);  // while the registers are free

    shared_.score.ring.wait_full(q_at);
    shared_.dp.ring.wait_full(d_o_at);
    ping_pong_.wait_turn();
    DqPiece dq;
    if constexpr (kOwing > 0) start_gradients<(kOwing > 1)>(dq);
    if constexpr (kOwing > 0) await_gradients<0>();
    float p[kWidth / 2];   // S, then P
    float ds[kWidth / 2];  // dP, then dS
    issue_scores(p, q_at);
    ping_pong_.pass_turn();
    issue_dp(ds, d_o_at);
    note_piece();

    const Statistic lse_log2({shared_.score.statistic[q_at.stage()], thread_.lane});
    ptx::wgmma_wait<1>();
    ptx::pin(p);
    warp_.make_scores(p, block_, ragged_);
    warp_.make_p(p, lse_log2);
    const Statistic delta({shared_.dp.statistic[d_o_at.stage()], thread_.lane});

    ptx::wgmma_wait<0>();
    ptx::pin(ds);
    warp_.make_ds(ds, p, lse_log2, delta, kept);
    round_all<T>(rounded_ds_, ds);
    round_all<T>(rounded_p_, p);
  }

  template <int kOwing>
  __device__ __forceinline__ void step_rounding_p_first() {
    Cursor<Shared::kScoreStages> q_at = q_at_;
    if constexpr (kOwing > 0) q_at.advance();
    shared_.score.ring.wait_full(q_at);
    ping_pong_.wait_turn();
    DqPiece dq;
    if constexpr (kOwing > 0) start_gradients<(kOwing > 1)>(dq);
    // S, P, dP, then dS. While dK runs, ptxas does not hand dQ's registers on by itself.
    auto& values = reinterpret_cast<float(&)[kWidth / 2]>(dq);
    issue_scores(values, q_at);
    ping_pong_.pass_turn();
    if constexpr (kOwing > 0) await_gradients<1>();
    note_piece();

    const Statistic lse_log2({shared_.score.statistic[q_at.stage()], thread_.lane});
    shared_.dp.ring.wait_full(d_o_at_);
    ptx::wgmma_wait<0>();
    ptx::pin(values);
    warp_.make_scores(values, block_, ragged_);
    warp_.make_p(values, lse_log2);
    round_all<T>(rounded_p_, values);

    // In f16, making dS under dV takes more registers than there are.
    if constexpr (std::is_same_v<T, __half>) {
      make_dv_then_ds(values);
    } else {
      make_ds_under_dv(values);
    }
    round_all<T>(rounded_ds_, values);
    ptx::pin(rounded_ds_);
    __syncwarp();  // every lane has read its deltas
    shared_.dp.ring.release(d_o_at_, thread_.lane);
  }

  __device__ __forceinline__ void make_ds_under_dv(float (&ds)[kWidth / 2]) {
    uint32_t p[kWidth / 4];
    ptx::copy_operand(p, rounded_p_);
    issue_dp(ds, d_o_at_);
    const Statistic delta({shared_.dp.statistic[d_o_at_.stage()], thread_.lane});
    pin_dv();
    ptx::wgmma_fence();
    multiply_dv();
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    ptx::pin(ds);
    rounded_p_to_ds<T>(ds, p, delta);
    keep_before_wait(ds, shared_.dp.ring, d_o_at_);
    ptx::wgmma_wait<0>();
    pin_dv();
  }

  __device__ __forceinline__ void make_dv_then_ds(float (&ds)[kWidth / 2]) {
    pin_dv();
    ptx::wgmma_fence();
    multiply_dv();
    issue_dp(ds, d_o_at_);
    const Statistic delta({shared_.dp.statistic[d_o_at_.stage()], thread_.lane});
    ptx::wgmma_wait<0>();
    ptx::pin(ds);
    pin_dv();
    rounded_p_to_ds<T>(ds, rounded_p_, delta);
  }

  __device__ __forceinline__ void issue_scores(float (&scores)[kWidth / 2],
                                               Cursor<Shared::kScoreStages> at) const {
    keys_.issue(scores, Shared::rows_of(shared_.resident_score, resident_at_, thread_.warpgroup),
                Shared::over_head(shared_.score_block, at));
  }

  __device__ __forceinline__ void issue_dp(float (&dp)[kWidth / 2], Cursor<Shared::kDpStages> at) const {
    ResidentRows<T, Shared, kValueDim, 0>{}.issue(
        dp, Shared::rows_of(shared_.resident_dp, resident_at_, thread_.warpgroup),
        Shared::over_head(shared_.dp_block, at));
  }

  __device__ __forceinline__ void note_piece() {
    owed_piece_ = latest_piece_;
    latest_piece_ = first_piece_ + block_ * (kWidth / kWarpRows * kPiecesAcross);
  }

  template <bool kWithDq>
  __device__ __forceinline__ void last_gradients() {
    DqPiece dq;
    ping_pong_.wait_turn();
    start_gradients<kWithDq>(dq);
    ping_pong_.pass_turn();
    await_gradients<0>();
  }

  __device__ __forceinline__ void last_dq() {
    DqPiece dq;
    ping_pong_.wait_turn();
    issue_dq(dq, ds_stage_);
    ping_pong_.pass_turn();  // two more turns go by before this buffer is written again
    add_dq<0>(dq, latest_piece_);
    __syncwarp();  // the release also says that the warp has added all of its dQ
    shared_.resident_ring.release(resident_at_, thread_.lane);
  }

  // Leaves the owed dK and dV running.
  template <bool kWithDq>
  __device__ __forceinline__ void start_gradients(DqPiece& dq) {
    if constexpr (kRoundsPFirst) {
      share_ds(rounded_ds_);
      if constexpr (kWithDq) issue_dq(dq, ds_stage_ ^ 1);
      issue_dk_from_shared();
    } else {
      if constexpr (kWithDq) issue_dq(dq, ds_stage_);
      issue_dv_dk_and_share_ds();
    }
    if constexpr (kWithDq) add_dq<1>(dq, owed_piece_);
  }

  __device__ __forceinline__ void issue_dv_dk_and_share_ds() {
    uint32_t ds[kWidth / 4];
    if constexpr (kSharesEarly) {
      share_ds(rounded_ds_);
    } else {
      ptx::copy_operand(ds, rounded_ds_);
    }
    pin_gradients();
    ptx::wgmma_fence();
    multiply_dv();
    multiply<T, kWidth>(d_k_, rounded_ds_, Shared::over_block(shared_.score_block, q_at_), true);
    ptx::wgmma_commit();
    if constexpr (!kSharesEarly) share_ds(ds);
  }

  __device__ __forceinline__ void issue_dk_from_shared() {
    constexpr int kFirstBarrier = 1 + Shared::kWarpgroups;  // after ping-pong's
    ptx::named_sync(kFirstBarrier + thread_.warpgroup, kWarpgroupThreads);
    pin_gradients();
    ptx::wgmma_fence();
    multiply<T, kWidth>(d_k_, Shared::rows_of(shared_.ds, Cursor<2>{ds_stage_}, thread_.warpgroup),
                        Shared::over_block(shared_.score_block, q_at_), true);
    ptx::wgmma_commit();
  }

  __device__ __forceinline__ void multiply_dv() {
    multiply<T, kWidth>(d_v_, rounded_p_, Shared::over_block(shared_.dp_block, d_o_at_), true);
  }

  __device__ __forceinline__ void share_ds(const uint32_t (&ds)[kWidth / 4]) {
    ds_stage_ ^= 1;
    shared_.ds[ds_stage_].write_rows(ds, warp_.row, thread_.lane);
    ptx::fence_async_shared();
  }

  template <int kPending>
  __device__ __forceinline__ void await_gradients() {
    ptx::wgmma_wait<kPending>();
    pin_gradients();
    shared_.score.ring.release(q_at_, thread_.lane);
    if constexpr (!kRoundsPFirst) shared_.dp.ring.release(d_o_at_, thread_.lane);
  }

  __device__ __forceinline__ void pin_gradients() {
    ptx::pin(d_k_);
    if constexpr (!kRoundsPFirst) {
      ptx::pin(rounded_ds_);
      pin_dv();
    }
  }

  __device__ __forceinline__ void pin_dv() {
    ptx::pin(d_v_);
    ptx::pin(rounded_p_);
  }

  // The warpgroups split a block's dQ by queries if it has 128, else by columns.
  __device__ __forceinline__ int dq_query_slab() const {
    return kWidth > kWarpgroupRows ? thread_.warpgroup : 0;
  }
  __device__ __forceinline__ int dq_column_slab() const {
    return kWidth > kWarpgroupRows ? 0 : thread_.warpgroup;
  }

  // As an Operand's offset, this lands in the descriptor's distance between slabs, and adds `bytes` to that.
  static __device__ __forceinline__ uint32_t wider_slab_distance(uint32_t bytes) {
    return bytes << 16;
  }

  __device__ __forceinline__ void issue_dq(DqPiece& dq, uint32_t ds_stage) {
    using Keys = SharedTile<kRows, kHeadDim>;
    const OverRows<kRows> ds{shared_.ds->address(0, dq_query_slab()), ds_stage * Shared::DsTile::kBytes};
    OverRows<kRows> k{shared_.resident_score->address(0, dq_column_slab())};
    if constexpr (kPieces == 3) {
      // The columns that follow the warpgroup's own slab are its half of the third.
      k.offset = wider_slab_distance(thread_.warpgroup == 0 ? Keys::kSlabBytes : kSlabRowBytes / 2);
    }
    ptx::wgmma_fence();
    multiply<T, kRows>(dq, ds, k, false);
    ptx::wgmma_commit();
  }

  // Straight from registers: staging it for TMA would take it through shared memory twice.
  template <int kPending>
  __device__ __forceinline__ void add_dq(DqPiece& dq, uint32_t piece) const {
    float* sums = work_.d_q.sums.data + uint64_t{piece} * kPieceFloats + piece_offset(thread_.lane, 0);
    ptx::wgmma_wait<kPending>();
    ptx::pin(dq);
#pragma unroll
    for (int i = 0; i < kPieces * kPieceColumns / 4; i += 4) {
      // The first warpgroup skips the other's piece, and the second skips the other's half.
      if (i == kPieceColumns / 2) sums += kPieceFloats >> thread_.warpgroup;
      ptx::add_run(sums + piece_offset(0, i), {dq[i], dq[i + 1], dq[i + 2], dq[i + 3]});
    }
  }

  const BackwardWork& work_;
  Shared& shared_;
  const ConsumerThread thread_;
  const PingPong<Shared::kWarpgroups> ping_pong_;
  BackwardWarp<T, Shared> warp_;
  Cursor<Shared::kResidentStages> resident_at_;
  Cursor<Shared::kScoreStages> q_at_;  // both stay on a block until its dV and dK are done
  Cursor<Shared::kDpStages> d_o_at_;
  uint32_t ds_stage_ = 0;

  int query_head_;
  int block_;
  bool ragged_;
  // Pieces of dQ's sums, 2^32 of which would fill 16 TiB: this warp's in the query head's first block, in the
  // latest block, and in the one before.
  uint32_t first_piece_;
  uint32_t latest_piece_ = 0;
  uint32_t owed_piece_ = 0;

  ResidentRows<T, Shared, kHeadDim> keys_;
  uint32_t rounded_p_[kWidth / 4];
  uint32_t rounded_ds_[kWidth / 4];
  float d_k_[kHeadDim / 2];
  float d_v_[kValueDim / 2];
};

}  // namespace attnbench::kernels::sm90
