// One warp's rows in the portable forward and serving kernels, and the step that adds a block of keys to
// them.
#pragma once

#include "common/softmax.cuh"
#include "sm80/block_loop.cuh"

namespace attnbench::kernels::sm80 {

template <typename G>
struct ForwardTiles {
  typename G::Resident q;
  typename G::Block k[G::kStages];
  typename G::Block v[G::kStages];

  // By all threads, as stream_blocks' `prepare`.
  template <typename Math>
  __device__ __forceinline__ void prepare(int stage, bool is_first) {
    if (is_first) Math::template prepare<G::kThreads>(q);
    Math::template prepare<G::kThreads>(k[stage]);
    Math::template prepare<G::kThreads>(v[stage]);
  }
};

template <typename Math, typename G>
class WarpRows {
  using T = typename G::T;
  static constexpr int kTiles = G::kTiles;
  static constexpr int kScores = G::kWidth / 2;

 public:
  using Scores = float[kTiles][kScores];

  OnlineSoftmax softmax[kTiles];
  float o[kTiles][G::kHeadDim / 2];

  __device__ __forceinline__ WarpRows() { clear(o); }

  // mask(scores) comes before the softmax, and drop(weights) after it.
  template <typename Mask, typename Drop>
  __device__ __forceinline__ void step(const ForwardTiles<G>& tiles, int stage, ScoreScale scale, int warp,
                                       int lane, Mask mask, Drop drop) {
    // The weights overwrite the scores, so a lost bet computes them again.
    Scores weights;
    const bool betting = bet_.on();
#pragma unroll 1
    for (bool trying = betting;; trying = false) {
      Math::over_head(weights, tiles.q, warp * G::kWarpTokens, tiles.k[stage], lane);
      if (scale.capped()) {
#pragma unroll
        for (auto& scores : weights) cap_scores<T>(scores, scale);
      }
      mask(weights);
      Weigher weigh[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) weigh[tile] = softmax[tile].weigher(scale.log2);
      if (!trying) raise(weights, weigh, betting);
      if (make_weights(weights, weigh, trying)) break;
    }
    drop(weights);
    Math::over_block(o, weights, tiles.v[stage], lane);
  }

 private:
  __device__ __forceinline__ void raise(float (&scores)[kTiles][kScores], Weigher (&weigh)[kTiles],
                                        bool lost) {
    bool fair = true;
    float least[2] = {1.F, 1.F};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float correction[2];
      fair &= softmax[tile].template raise<T>(scores[tile], weigh[tile], correction);
      scale_rows(o[tile], correction);
      least[tile] = fminf(correction[0], correction[1]);
    }
    if (lost) {
      bet_.lose();
    } else {
      bet_.observe(least, fair);
    }
  }

  // Returns whether they stand.
  __device__ __forceinline__ bool make_weights(float (&scores)[kTiles][kScores],
                                               const Weigher (&weigh)[kTiles], bool trying) {
    float block_sum[kTiles][2] = {};
    bool sound = true;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        scores[tile][i] = weigh[tile](scores[tile][i], i);
        block_sum[tile][fragment_half(i)] += scores[tile][i];
      }
      sound &= softmax[tile].holds(block_sum[tile]);
    }
    if (trying && !__all_sync(kAllLanes, sound)) return false;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) softmax[tile].accept(block_sum[tile]);
    return true;
  }

  Bet bet_;
};

}  // namespace attnbench::kernels::sm80
