// The portable forward kernel, on cp.async, ldmatrix and mma.sync. A CTA takes one tile of queries. Step j:
//
//   1. Every thread waits for its own copies of K(j) and V(j), and then for the CTA's barrier.
//   2. Every thread starts its copies of block j + 1.
//   3. Each warp whose rows see block j makes S = Q K', the weights, and O += P V.
#pragma once

#include "common/store_rows.cuh"
#include "sm80/forward_params.hpp"
#include "sm80/forward_step.cuh"

namespace attnbench::kernels::sm80 {

template <typename Math, typename Variant>
class Forward {
  using G = Geometry<Math, Variant>;
  using T = typename G::T;
  static constexpr int kTiles = G::kTiles;
  static constexpr int kScores = G::kWidth / 2;

 public:
  static constexpr int kThreads = G::kThreads;

  using Shared = ForwardTiles<G>;

  static const void* entry() { return reinterpret_cast<const void*>(run_kernel<Forward, ForwardParams>); }

  __device__ __forceinline__ explicit Forward(const ForwardParams& params)
      : params_(params),
        tile_(params.schedule.tile(blockIdx.x, G::kWidth, pattern_)),
        share_(params.schedule.share(tile_, warp_, G::kWidth, pattern_)) {}

  __device__ __forceinline__ void run() {
    shared_.q.template load<kThreads>(params_.head_dim, [&](int index, bool& exists) {
      const TileRow row =
          params_.schedule.template row<true>(tile_, index / G::kWarpTokens, index % G::kWarpTokens);
      exists = row.exists;
      return ptx::opaque(row_of<T>(params_.q, tile_.batch, row.head, row.token) + G::Resident::own_column());
    });
    const Range keys = pattern_.segments.bounds.of_entry(tile_.batch, pattern_.band.columns);
    const auto load = [&](int, int block, int stage) {
      shared_.k[stage].template load_tokens<kThreads>(params_.k, tile_.batch, tile_.kv_head, first_key(block),
                                                      keys, params_.head_dim);
      shared_.v[stage].template load_tokens<kThreads>(params_.v, tile_.batch, tile_.kv_head, first_key(block),
                                                      keys, params_.out.value_dim);
    };
    const auto prepare = [&](int stage, bool is_first) { shared_.template prepare<Math>(stage, is_first); };
    stream_blocks<G>(tile_, 1, pattern_, load, prepare, [&](int, int block, int stage) {
      if (share_.blocks.holds(block)) step(block, stage);
    });
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) store(tile);
  }

 private:
  __device__ __forceinline__ void step(int block, int stage) {
    rows_.step(
        shared_, stage, params_.out.scale, warp_, lane_,
        [&](auto& scores) {
          if (!share_.unmasked.holds(block)) mask(scores, block);
        },
        [&](auto& weights) {
          if (G::kDrops && params_.pattern.dropout.active()) drop(weights, block);
        });
  }

  __device__ __forceinline__ void mask(float (&scores)[kTiles][kScores], int block) const {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      mask_row(scores[i / 2], i % 2, pattern_.of_entry(tile_.batch), row(i / 2, i % 2).token, tile_.columns,
               first_key(block), lane_);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void drop(float (&weights)[kTiles][kScores], int block) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto kept = KeptElements<kScores, false>(
          pattern_.dropout.with_key(dropout_key_), tile_.batch * params_.out.heads + tile_.head,
          params_.schedule.first_token(tile_, warp_) + kWarpRows * tile, first_key(block), lane_);
#pragma unroll
      for (int i = 0; i < kScores; ++i) weights[tile][i] = kept[i] ? weights[tile][i] : 0.F;
    }
  }

  __device__ __forceinline__ void store(int tile) {
    const ForwardOutput& out = params_.out;
    OnlineSoftmax& softmax = rows_.softmax[tile];
    softmax.finish();
    if (out.splits == 1) {
      const float boost = G::kDrops ? params_.pattern.dropout.template scale<float>() : 1.F;
      normalise<true>(rows_.o[tile], softmax, out, boost, [&](int half) { return row(tile, half).head; });
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TileRow at = row(tile, half);
      const int columns = at.exists ? out.value_dim : 0;
      if (out.splits > 1) {
        store_product<Math::kInterleaves>(
            rows_.o[tile], half, store_split_state(out, tile_, at, softmax, half, lane_), columns, lane_);
      } else {
        store_product<Math::kInterleaves>(rows_.o[tile], half,
                                          row_of<T>(out.o, tile_.batch, at.head, at.token), columns, lane_);
        store_lse(out, tile_, at, softmax, half, lane_);
      }
    }
  }

  __device__ __forceinline__ TileRow row(int tile, int half) const {
    return params_.schedule.template row<true>(tile_, warp_, kWarpRows * tile + fragment_row(lane_, half));
  }
  __device__ __forceinline__ int first_key(int block) const {
    return tile_.first_column(block, G::kWidth);
  }

  const ForwardParams& params_;
  const Pattern pattern_ = params_.pattern.template only<G::kFeatures>();
  const uint32_t dropout_key_ = G::kDrops ? pattern_.dropout_key() : 0;
  Shared& shared_ = shared_memory<Shared>();
  const int warp_ = uniform(threadIdx.x / kWarpThreads);
  const int lane_ = threadIdx.x % kWarpThreads;
  const Tile tile_;
  const Share share_;
  WarpRows<Math, G> rows_;
};

template <typename Variant>
CompiledKernel<ForwardConfig> compile_forward(const char* name) {
  return compile<Forward, Variant>(name);
}

}  // namespace attnbench::kernels::sm80
