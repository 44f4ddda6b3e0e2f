// What an FP8 warp does around the softmax: it finds its rows' scales, masks scores, and stores its rows.
#pragma once

#include "common/store_rows.cuh"
#include "fp8/forward_params.hpp"
#include "fp8/long_sum.cuh"
#include "sm90/tile_io.cuh"

namespace attnbench::kernels::fp8 {

// What a consumer needs to know of one of its tile's tokens.
struct alignas(16) TokenFacts {
  Range seen;
  float score_scale;
  float value_scale;
};

// `index` counts from the tile's first token.
__device__ __forceinline__ TokenFacts look_up_token(const ForwardParams& params, const Tile& tile,
                                                    int index) {
  const int token = tile.first_token + index;
  const int sequence =
      tile.batch * params.pattern.segments.sequences +
      (params.row_sequences != nullptr ? params.row_sequences[clamped(token, 0, params.schedule.rows - 1)]
                                       : 0);
  return {params.pattern.of_entry(tile.batch).seen_by(token).within(tile.columns),
          product_scale(params.q_scale, params.k_scale, sequence, tile.kv_head),
          scale_of(params.v_scale, sequence, tile.kv_head)};
}

// A consumer thread's two rows of a tile.
//
// Both rows' scores are kept in the first one's scale. If they lie in two sequences, every block is masked,
// and `rescale` converts the second's.
template <bool kPrepared>
struct Rows {
  const ForwardParams& params;
  const Tile& tile;
  const TokenFacts* staged;  // unless kPrepared
  sm90::ConsumerThread thread;

  __device__ __forceinline__ TokenFacts facts(int half) const {
    const TileSchedule& schedule = params.schedule;
    const int index = thread.warpgroup * schedule.group_tokens + schedule.pack.quotient(thread.row(half));
    return kPrepared ? look_up_token(params, tile, index) : staged[index];
  }

  // Turns a product into a weight's exponent, or under a softcap into the argument of tanh.
  __device__ __forceinline__ float scale(bool capped) const {
    return (capped ? params.out.scale.before_tanh : params.out.scale.log2) * facts(0).score_scale;
  }

  template <int kCount>
  __device__ __forceinline__ void rescale(float (&scores)[kCount]) const {
    if (params.row_sequences == nullptr) return;
    const float first = facts(0).score_scale;
    const float second = facts(1).score_scale;
    if (__builtin_expect(__any_sync(kAllLanes, first != second), 0))
      scale_rows(scores, {1.F, first == second ? 1.F : __fdividef(second, first)});
  }

  template <int kCount>
  __device__ __forceinline__ void mask(float (&scores)[kCount], int first_key) const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      hide_scores(scores, half, facts(half).seen.shifted(-first_key), thread.lane);
    __syncwarp();
  }

  // `softmax` is finished.
  template <int kCount>
  __device__ __forceinline__ void store(float (&o)[kCount], OnlineSoftmax softmax,
                                        sm90::SharedTile<kWarpRows, 2 * kCount>& staging) const {
    using T = __nv_bfloat16;
    const ForwardOutput& out = params.out;
    float factor[2] = {facts(0).value_scale, facts(1).value_scale};
    if (__builtin_expect(out.splits > 1 || out.sinks != nullptr || out.lse != nullptr, 0)) {
      use_common_units(softmax, factor);
      if (!kPrepared && out.splits > 1) return store_split(o, softmax, factor);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const TileRow own = row(thread.row(half));
        if (out.sinks != nullptr) factor[half] *= join_sink(softmax, half, out, own.head);
        store_lse(out, tile, own, softmax, half, thread.lane);
      }
    }
    scale_rows(o, {factor[0] * normaliser(softmax.sum[0]), factor[1] * normaliser(softmax.sum[1])});
    if (kPrepared || __builtin_expect(params.warp_is_a_box, 1)) {
      const TileRow first = row(kWarpRows * thread.warp);
      sm90::store_staged<T>(o, staging, params.o, {0, first.head, first.token, tile.batch}, thread.lane);
    } else {
      const TileRow own = row(kWarpRows * thread.warp + thread.lane / 2);
      sm90::store_through(o, staging, row_of<T>(out.o, tile.batch, own.head, own.token),
                          own.exists ? out.value_dim : 0, thread.lane);
    }
  }

 private:
  __device__ __forceinline__ TileRow row(int index) const {
    return params.schedule.row<true>(tile, thread.warpgroup, index);
  }

  // Those of params.out, in which a score is real and the reference weighs 1.
  __device__ __forceinline__ void use_common_units(OnlineSoftmax& softmax, float (&factor)[2]) const {
    const float score_scale = params.out.scale.capped() ? 1.F : facts(0).score_scale;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      softmax.reference[half] *= score_scale;
      softmax.sum[half] /= kLift;
      factor[half] /= kLift;
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store_split(float (&o)[kCount], const OnlineSoftmax& softmax,
                                              const float (&factor)[2]) const {
    scale_rows(o, factor);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TileRow own = row(thread.row(half));
      store_direct(o, half, store_split_state(params.out, tile, own, softmax, half, thread.lane),
                   own.exists ? params.out.value_dim : 0, thread.lane);
    }
  }
};

}  // namespace attnbench::kernels::fp8
