// The portable backward kernels, on cp.async, ldmatrix and mma.sync. A CTA takes one tile. Step j:
//
//   1. Every thread waits for its own copies of block j, and then for the CTA's barrier.
//   2. Every thread starts its copies of block j + 1.
//   3. Each warp makes S, P, dP and dS for its resident rows, and adds to their gradients.
//   4. If the kernel adds dQ, dS goes through shared memory, and each warp makes a patch of the block's dQ.
#pragma once

#include "common/softmax.cuh"
#include "ptx/sync.cuh"
#include "sm80/backward_params.hpp"
#include "sm80/block_loop.cuh"

namespace attnbench::kernels::sm80 {

template <typename Math, typename Variant>
class Backward {
  using G = Geometry<Math, Variant>;
  using T = typename G::T;
  static constexpr int kTiles = G::kTiles;
  static constexpr int kScores = G::kWidth / 2;

  static constexpr Gradients kGradients = Variant::kConfig.gradients;
  static constexpr bool kKeysResident = kGradients != Gradients::kDq;
  static constexpr bool kMakesDs = kGradients != Gradients::kDv;
  static constexpr bool kMakesDv = kGradients == Gradients::kDkDv || kGradients == Gradients::kDv;
  static constexpr bool kAddsDq = Variant::kConfig.adds_dq;
  static constexpr bool kPaired = Variant::kConfig.shape.paired;
  static_assert(!kAddsDq || (kKeysResident && kMakesDs));
  static_assert(!kPaired || (kGradients == Gradients::kDkDv && kAddsDq && G::kFeatures == 0));
  // P goes from warp to warp as T. In f16 it is scaled up meanwhile, or over many keys it would be subnormal.
  static constexpr int kLiftLog2 = kPaired && std::is_same_v<T, __half> ? 8 : 0;
  static constexpr float kUnlift = 1.F / (1 << kLiftLog2);
  using Ds = typename Math::template Tile<G::Resident::kRows, G::kWidth>;  // transposed

 public:
  static constexpr int kThreads = G::kThreads;

  struct Shared {
    typename G::Resident resident_score;
    [[no_unique_address]] Optional<kMakesDs, typename G::Resident> resident_dp;
    typename G::Block score_block[G::kStages];
    typename G::Block dp_block[G::kStages];
    [[no_unique_address]] Optional<kAddsDq, Ds[kPaired ? 2 : 1]> ds;
    alignas(16) float statistic[G::kStages][2][G::kWidth];  // with keys resident: log-sum-exp, then delta
  };

  static const void* entry() { return reinterpret_cast<const void*>(run_kernel<Backward, BackwardParams>); }

  __device__ __forceinline__ explicit Backward(const BackwardParams& params)
      : params_(params),
        tile_(work_.schedule.tile(blockIdx.x, G::kWidth, pattern_)),
        share_(work_.schedule.share(tile_, group(), G::kWidth, pattern_)) {}

  __device__ __forceinline__ void run() {
    clear(dq_or_dk_);
    clear(d_v_);
    load_resident();
    stream_blocks<G>(
        tile_, kKeysResident ? work_.query_heads : 1, pattern_,
        [&](int query_head, int block, int stage) { load_block(query_head, block, stage); },
        [&](int stage, bool is_first) { prepare(stage, is_first); },
        [&](int query_head, int block, int stage) {
          // dQ needs every key's dS, so then no warp skips a block.
          if constexpr (kPaired) {
            paired_step(query_head, block, stage);
          } else if (kAddsDq || share_.blocks.holds(block)) {
            step(query_head, block, stage);
          }
        });
    if constexpr (kPaired) {
      __syncthreads();
      add_owed_dq();
      if (owns_dv()) return store(dq_or_dk_, kUnlift, work_.d_v);
      return store(dq_or_dk_, work_.dq_dk_factor, kKeysResident ? work_.d_k : work_.d_q);
    }
    if constexpr (kMakesDs) store(dq_or_dk_, work_.dq_dk_factor, kKeysResident ? work_.d_k : work_.d_q);
    if constexpr (kMakesDv) store(d_v_, work_.dv_factor, work_.d_v);
  }

 private:
  template <bool kKeys>
  __device__ __forceinline__ Range readable(int tokens) const {
    return kKeys ? pattern_.segments.bounds.of_entry(tile_.batch, tokens) : Range{0, tokens};
  }

  __device__ __forceinline__ bool caps() const {
    return (G::kFeatures & kSoftcap) != 0 && work_.scale.capped();
  }

  __device__ __forceinline__ void load_resident() {
    const auto load = [&](typename G::Resident& to, const attnbench_tensor& from, int channels) {
      to.template load_tokens<kThreads>(from, tile_.batch, resident_head(), tile_.first_token,
                                        readable<kKeysResident>(work_.schedule.rows), channels);
    };
    load(shared_.resident_score, params_.resident.score, work_.d_k.channels);
    if constexpr (kMakesDs) load(shared_.resident_dp, params_.resident.dp, work_.d_v.channels);
    if constexpr (!kKeysResident) {
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        const TileRow at = row(i / 2, i % 2);
        const int64_t index = work_.statistics.row(head_index(0), at.token);
        lse_log2_[i / 2].value[i % 2] = at.exists ? work_.statistics.lse_log2[index] : kInfinity;
        delta_[i / 2].value[i % 2] = at.exists ? work_.statistics.delta[index] : 0.F;
      }
    }
  }

  __device__ __forceinline__ void load_block(int query_head, int block, int stage) {
    const auto load = [&](typename G::Block& to, const attnbench_tensor& from, int channels) {
      to.template load_tokens<kThreads>(from, tile_.batch,
                                        work_.template streamed_head<kKeysResident>(tile_, query_head),
                                        first_column(block), streamed_tokens_, channels);
    };
    load(shared_.score_block[stage], params_.streamed.score, work_.d_k.channels);
    load(shared_.dp_block[stage], params_.streamed.dp, work_.d_v.channels);
    if (kKeysResident && threadIdx.x < G::kWidth / 2) {
      const int which = threadIdx.x % 2;
      const int column = threadIdx.x / 2 * 4;
      const float* from = which == 0 ? work_.statistics.lse_log2 : work_.statistics.delta;
      ptx::copy_async(ptx::shared_address(&shared_.statistic[stage][which][column]),
                      from + work_.statistics.row(head_index(query_head), first_column(block)) + column,
                      true);
    }
  }

  __device__ __forceinline__ void prepare(int stage, bool is_first) {
    if (is_first) {
      Math::template prepare<kThreads>(shared_.resident_score);
      if constexpr (kMakesDs) Math::template prepare<kThreads>(shared_.resident_dp);
    }
    Math::template prepare<kThreads>(shared_.score_block[stage]);
    Math::template prepare<kThreads>(shared_.dp_block[stage]);
  }

  __device__ __forceinline__ void step(int query_head, int block, int stage) {
    const int first_row = group() * G::kWarpTokens;
    float p[kTiles][kScores];
    Math::over_head(p, shared_.resident_score, first_row, shared_.score_block[stage], lane_);
    if (caps()) {
#pragma unroll
      for (auto& scores : p) cap_scores<T>(scores, work_.scale);
    }
    mask(p, block);
    if (!caps()) to_probabilities(p, stage);

    float ds[kTiles][kScores] = {};
    if constexpr (kMakesDs)
      Math::over_head(ds, shared_.resident_dp, first_row, shared_.dp_block[stage], lane_);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto make_ds = [&](auto... kept) {
        const auto delta = statistic(delta_[tile], stage, 1);
        if (!caps()) return dp_to_ds(ds[tile], p[tile], delta, kept...);
        capped_dp_to_ds(ds[tile], p[tile], work_.scale.log2, statistic(lse_log2_[tile], stage, 0), delta,
                        kept...);
      };
      if (G::kDrops && work_.pattern.dropout.active()) {
        make_ds(KeptElements<kScores, kKeysResident>(
            pattern_.dropout.with_key(dropout_key_), head_index(query_head),
            tile_.first_token + first_row + kWarpRows * tile, first_column(block), lane_));
      } else {
        make_ds();
      }
    }
    if constexpr (kAddsDq) Math::share(ds, shared_.ds[0], shared_.resident_score, first_row, lane_);
    if constexpr (kMakesDv) Math::over_block(d_v_, p, shared_.dp_block[stage], lane_);
    if constexpr (kMakesDs) Math::over_block(dq_or_dk_, ds, shared_.score_block[stage], lane_);
    if constexpr (kAddsDq) {
      __syncthreads();  // dS is whole; the next block's barrier keeps it until all have read it
      add_dq(shared_.ds[0], query_head, block);
    }
  }

  // With one accumulator, a warp has room for twice the keys, and reads each block half as often. One warp of
  // a pair makes S, P and dV. The other makes dP, turns its partner's P into dS in place, and makes dK.
  //
  // The first adds the previous block's dQ last and the second adds it first. So one's products run while the
  // other is at its element-wise steps or its atomics, and dS needs no barrier of its own.
  __device__ __forceinline__ void paired_step(int query_head, int block, int stage) {
    const typename G::Block& q = shared_.score_block[stage];
    const typename G::Block& d_o = shared_.dp_block[stage];
    const int first_row = group() * G::kWarpTokens;
    Ds& ds = shared_.ds[owed_.buffer ^ 1];
    if (!owns_dv()) add_owed_dq();

    float values[kTiles][kScores];
    Math::over_head(values, owns_dv() ? shared_.resident_score : shared_.resident_dp, first_row,
                    owns_dv() ? q : d_o, lane_);
    if (owns_dv()) {
      mask(values, block);
      to_probabilities(values, stage);
      Math::hand_over(values, ds, first_row, lane_);
      ptx::named_arrive(1 + group(), 2 * kWarpThreads);
    } else {
      const ByColumn delta{shared_.statistic[stage][1], lane_};
#pragma unroll
      for (int i = 0; i < kTiles * kScores; ++i) {
        float& value = values[i / kScores][i % kScores];
        value = value * kUnlift - delta(i % kScores) * kUnlift;
      }
      ptx::named_sync(1 + group(), 2 * kWarpThreads);
      Math::scale_by_handed(values, ds, first_row, lane_);
      __syncwarp();  // every lane has read the P that this one overwrites
      Math::share(values, ds, shared_.resident_score, first_row, lane_);
    }
    Math::over_block(dq_or_dk_, values, owns_dv() ? d_o : q, lane_);

    if (owns_dv()) add_owed_dq();
    owed_ = {query_head, block, owed_.buffer ^ 1};
  }

  __device__ __forceinline__ void add_owed_dq() const {
    if (owed_.query_head >= 0) add_dq(shared_.ds[owed_.buffer], owed_.query_head, owed_.block);
  }

  __device__ __forceinline__ void to_probabilities(float (&scores)[kTiles][kScores], int stage) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto lse_log2 = statistic(lse_log2_[tile], stage, 0);
      scores_to_probabilities(scores[tile], work_.scale.log2, [&](int i) { return lse_log2(i) - kLiftLog2; });
    }
  }

  // The warps divide the block's dQ into patches of 16 or 32 queries by 32 or 64 columns.
  __device__ __forceinline__ void add_dq(const Ds& ds, int query_head, int block) const {
    constexpr int kPatchSize = G::kWidth * G::kHeadDim / (kThreads / kWarpThreads);
    constexpr int kPatchRows = smaller(kPatchSize / 32, smaller(G::kWidth, 32));
    constexpr int kPatchColumns = kPatchSize / kPatchRows;
    static_assert(kPatchRows >= kWarpRows && kPatchColumns <= kPieceColumns);
    const int first_query = warp_ % (G::kWidth / kPatchRows) * kPatchRows;
    const int column = warp_ / (G::kWidth / kPatchRows) * kPatchColumns;
    if (column >= work_.d_q.channels) return;

    float patch[kPatchRows / kWarpRows][kPatchColumns / 2];
    Math::template over_resident<G::kWarpTokens>(patch, ds, first_query, shared_.resident_score, column,
                                                 lane_);
#pragma unroll
    for (int tile = 0; tile < kPatchRows / kWarpRows; ++tile) {
      const int token = first_column(block) + first_query + kWarpRows * tile;
      float* sums = work_.d_q.sums.data +
                    work_.d_q.sums.piece(head_index(query_head), token, column / kPieceColumns) +
                    piece_offset(lane_, column % kPieceColumns / 2, 1);
#pragma unroll
      for (int i = 0; i < kPatchColumns / 2; ++i) atomicAdd(sums + piece_offset(0, i, 1), patch[tile][i]);
    }
  }

  __device__ __forceinline__ void mask(float (&scores)[kTiles][kScores], int block) const {
    // A key past the end is a row of zeros whose P may overflow, which only dQ would notice.
    const bool ragged = kAddsDq && tile_.first_token + G::Resident::kRows > work_.schedule.rows;
    if (share_.unmasked.holds(block) && !ragged) return;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const TileRow at = row(i / 2, i % 2);
      mask_row(scores[i / 2], i % 2, pattern_.of_entry(tile_.batch), at.token,
               at.exists ? tile_.columns : Range{0, 0}, first_column(block), lane_);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void store(float (&gradient)[kTiles][G::kHeadDim / 2], float factor,
                                        const Gradient& to) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      scale_rows(gradient[tile], {factor, factor});
      if (to.sums.data != nullptr) {
        store_part<1, kKeysResident>(gradient[tile], work_, to.sums, tile_,
                                     work_.schedule.first_token(tile_, group()) + kWarpRows * tile, lane_);
        continue;
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const TileRow at = row(tile, half);
        store_product<Math::kInterleaves>(gradient[tile], half,
                                          row_of<T>(to.tensor, tile_.batch, resident_head(), at.token),
                                          at.exists ? to.channels : 0, lane_);
      }
    }
  }

  __device__ __forceinline__ auto statistic(ByRow of_rows, int stage, int which) const {
    if constexpr (kKeysResident) {
      return ByColumn{shared_.statistic[stage][which], lane_};
    } else {
      return of_rows;
    }
  }

  __device__ __forceinline__ TileRow row(int tile, int half) const {
    return work_.schedule.template row<false>(tile_, group(), kWarpRows * tile + fragment_row(lane_, half));
  }
  __device__ __forceinline__ int group() const {
    return kPaired ? warp_ % G::kGroups : warp_;
  }
  // Of a pair.
  __device__ __forceinline__ bool owns_dv() const {
    return warp_ < G::kGroups;
  }
  __device__ __forceinline__ int head_index(int query_head) const {
    return work_.head_index(tile_, query_head);
  }
  __device__ __forceinline__ int resident_head() const {
    return BackwardWork::resident_head<kKeysResident>(tile_);
  }
  __device__ __forceinline__ int first_column(int block) const {
    return tile_.first_column(block, G::kWidth);
  }

  const BackwardParams& params_;
  const BackwardWork& work_ = params_.work;
  const Pattern pattern_ = work_.pattern.template only<G::kFeatures, kKeysResident>();
  const uint32_t dropout_key_ = G::kDrops ? pattern_.dropout_key() : 0;
  Shared& shared_ = shared_memory<Shared>();
  const int warp_ = uniform(threadIdx.x / kWarpThreads);
  const int lane_ = threadIdx.x % kWarpThreads;
  const Tile tile_;
  const Share share_;
  const Range streamed_tokens_ = readable<!kKeysResident>(pattern_.band.columns);
  // With paired warps, the block whose dQ is still to be added, and where its dS is.
  struct {
    int query_head = -1;
    int block = 0;
    int buffer = 0;
  } owed_;
  ByRow lse_log2_[kTiles] = {};
  ByRow delta_[kTiles] = {};
  float dq_or_dk_[kTiles][G::kHeadDim / 2];  // or dV, in the warp of a pair that makes it
  float d_v_[kTiles][G::kHeadDim / 2];
};

template <typename Variant>
CompiledKernel<BackwardConfig> compile_backward(const char* name) {
  return compile<Backward, Variant>(name);
}

}  // namespace attnbench::kernels::sm80
