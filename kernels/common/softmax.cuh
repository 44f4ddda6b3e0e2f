// The element-wise steps on a warp's accumulator: the softcap, masks, the running softmax, and its gradient.
#pragma once

#include "common/element.cuh"
#include "geometry/cap_polynomial.hpp"
#include "geometry/fragment.hpp"
#include "geometry/pattern.hpp"
#include "geometry/score_scale.hpp"
#include "ptx/warp.cuh"

namespace attnbench::kernels {

// Turns products into capped scores. T is the element type: the hardware's tanh is too coarse for 32 bits.
template <typename T, int kCount>
__device__ __forceinline__ void cap_scores(float (&scores)[kCount], ScoreScale scale) {
#pragma unroll
  for (float& score : scores) {
    score = sizeof(T) == 2 ? ptx::tanh(score * scale.before_tanh) : tanhf(score * scale.before_tanh);
  }
}

// Hides, in one of the thread's two rows, the scores outside `columns` of the accumulator, and those that
// narrow(bits, word) clears in a word of visible_ranks.
//
// Testing bits of a mask compiles to about one instruction an element; comparing columns takes three.
template <int kCount, typename Narrow>
__device__ __forceinline__ void hide_scores(float (&scores)[kCount], int half, Range columns, int lane,
                                            Narrow narrow) {
  constexpr int kWords = ceil_div(kCount / 2, 32);
  uint32_t visible[kWords];
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    visible[word] = visible_ranks(lane, columns, word);
    narrow(visible[word], word);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int rank = fragment_rank(i);
    if (fragment_half(i) == half && (visible[rank / 32] & (1U << (rank % 32))) == 0) scores[i] = -kInfinity;
  }
}

template <int kCount>
__device__ __forceinline__ void hide_scores(float (&scores)[kCount], int half, Range columns, int lane) {
  hide_scores(scores, half, columns, lane, [](uint32_t&, int) {});
}

// Hides the scores of `token` that lie outside `seen`, or that a mask of pairs does not show. The accumulator
// starts at `first_column`.
template <int kCount>
__device__ __forceinline__ void mask_outside(float (&scores)[kCount], int half, const Pattern& pattern,
                                             int token, Range seen, int first_column, int lane) {
  hide_scores(scores, half, seen.shifted(-first_column), lane, [&](uint32_t& visible, int word) {
    if (pattern.pairs.bytes == nullptr) return;
    const int row = clamped(token, 0, pattern.band.rows - 1);
#pragma unroll 4
    for (int bit = 0; bit < smaller(32, kCount / 2); ++bit) {
      const int column = first_column + column_of_rank(lane, 32 * word + bit);
      if ((visible >> bit & 1) != 0 && !pattern.pairs.shows(row, column)) visible ^= 1U << bit;
    }
  });
}

// The same for all that `token` does not see, or that lies outside `limit`.
template <int kCount>
__device__ __forceinline__ void mask_row(float (&scores)[kCount], int half, const Pattern& pattern, int token,
                                         Range limit, int first_column, int lane) {
  mask_outside(scores, half, pattern, token, pattern.seen_by(token).within(limit), first_column, lane);
}

// Turns a thread's element i from a score into a weight.
struct Weigher {
  float scale_log2;
  float bias[2];

  __device__ __forceinline__ float operator()(float score, int i) const {
    return ptx::exp2(fmaf(score, scale_log2, bias[fragment_half(i)]));
  }
};

// The same from a product, under a softcap.
struct CappingWeigher {
  CapPolynomial cap;
  float bias[2];

  __device__ __forceinline__ float operator()(float product, int i) const {
    return ptx::exp2(cap.exponent(product, bias[fragment_half(i)]));
  }
};

// The running softmax of a thread's two rows.
//
// A weight is exp2((score - reference) * scale_log2). Any reference gives the same softmax, so it need not be
// the running maximum. The first block sets it to that block's maximum. Later blocks bet on keeping it, and
// skip both the search for a maximum and the rescaling of O. The block's sum, which is needed anyway, shows
// whether the bet held. If not, the block is done again after `raise`.
struct OnlineSoftmax {
  static constexpr int kLargestJumpLog2 = 5;  // of a weight over the reference's
  static constexpr float kLargestJump = 1 << kLargestJumpLog2;
  // A bias is rounded, which costs 2^-24 of it in the exponent, and a row without keys has an infinite one.
  // Past this, the reference is subtracted from the scores instead.
  template <typename T>
  static constexpr float kLargestBias = sizeof(T) == 2 ? 0x1p12F : 0x1p5F;

  float reference[2] = {-kInfinity, -kInfinity};  // an unscaled score

  float sum[2] = {0.F, 0.F};  // over this thread's columns only

  // For a bet on the present references.
  __device__ __forceinline__ Weigher weigher(float scale_log2) const {
    return {scale_log2, {-reference[0] * scale_log2, -reference[1] * scale_log2}};
  }

  // Of each row's reference and this thread's scores.
  template <int kCount>
  __device__ __forceinline__ void maxima(const float (&scores)[kCount], float (&own)[2]) const {
    float top[2][2] = {{reference[0], scores[0]}, {reference[1], scores[2]}};  // two chains a row
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      float& chain = top[fragment_half(i)][1 - i % 2];
      chain = fmaxf(chain, scores[i]);
    }
    own[0] = fmaxf(top[0][0], top[0][1]);
    own[1] = fmaxf(top[1][0], top[1][1]);
  }

  // The same in half the instructions, as Hopper compares three integers at once. Floats are ordered as their
  // bits only from zero up, so a negative result is not the maximum.
  template <int kCount>
  __device__ __forceinline__ void maxima_by_bits(const float (&scores)[kCount], float (&own)[2]) const {
    const auto bits = [&](int i) { return __float_as_int(scores[i]); };
    const auto first = [&](int half) {
      return __vimax3_s32(__float_as_int(reference[half]), bits(2 * half), bits(2 * half + 1));
    };
    int top[2][2] = {{first(0), max(bits(4), bits(5))}, {first(1), max(bits(6), bits(7))}};
#pragma unroll
    for (int i = 8; i < kCount; i += 2) {
      int& chain = top[fragment_half(i)][i / 4 % 2];
      chain = __vimax3_s32(chain, bits(i), bits(i + 1));
    }
    own[0] = __int_as_float(max(top[0][0], top[0][1]));
    own[1] = __int_as_float(max(top[1][0], top[1][1]));
  }

  // Raises the reference to the block's maximum, and `weigh` with it. What was accumulated before must be
  // multiplied by `correction`. Returns whether the warp's biases will serve later blocks too, which they do
  // not until every thread has seen a key. T is the element type.
  template <typename T, int kCount>
  __device__ __forceinline__ bool raise(float (&scores)[kCount], Weigher& weigh, float (&correction)[2]) {
    const float scale_log2 = weigh.scale_log2;
    float own[2];
    maxima(scores, own);
    const bool small =
        __all_sync(kAllLanes, fmaxf(fabsf(own[0]), fabsf(own[1])) * scale_log2 <= kLargestBias<T>);
    float shift[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Three shuffles at once take less time than two in a row.
      const auto other = [&](int distance) { return __shfl_xor_sync(kAllLanes, own[half], distance); };
      const float raised = fmaxf(fmaxf(own[half], other(1)), fmaxf(other(2), other(3)));
      shift[half] = raised == -kInfinity ? 0.F : raised;
      correction[half] = ptx::exp2((reference[half] - shift[half]) * scale_log2);
      reference[half] = raised;
      sum[half] *= correction[half];
      weigh.bias[half] = -raised * scale_log2;
    }
    if (small) return true;
#pragma unroll
    for (int i = 0; i < kCount; ++i) scores[i] -= shift[fragment_half(i)];
    weigh.bias[0] = weigh.bias[1] = 0.F;
    return false;
  }

  // The same with one vote and one branch, for maxima that are neither negative nor large. As
  // unsigned bits, negative ones and NaNs are large too.
  template <typename T, int kCount>
  __device__ __forceinline__ bool raise_by_bits(float (&scores)[kCount], Weigher& weigh,
                                                float (&correction)[2]) {
    const float scale_log2 = weigh.scale_log2;
    float own[2];
    maxima_by_bits(scores, own);
    const uint32_t top = max(__float_as_uint(own[0] * scale_log2), __float_as_uint(own[1] * scale_log2));
    const bool plain = __all_sync(kAllLanes, top <= __float_as_uint(kLargestBias<T>));
    float raised[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int bits = __float_as_int(own[half]);
      const auto other = [&](int distance) { return __shfl_xor_sync(kAllLanes, bits, distance); };
      raised[half] = __int_as_float(max(__vimax3_s32(bits, other(1), other(2)), other(3)));
    }
    if (__builtin_expect(!plain, 0)) return raise<T>(scores, weigh, correction);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      correction[half] = ptx::exp2((reference[half] - raised[half]) * scale_log2);
      reference[half] = raised[half];
      sum[half] *= correction[half];
      weigh.bias[half] = -raised[half] * scale_log2;
    }
    return true;
  }

  // Whether the warp's references can stay for these scores, by a bet's limits.
  template <typename T, int kCount>
  __device__ __forceinline__ bool covers(const float (&scores)[kCount], float scale_log2) const {
    float own[2];
    maxima(scores, own);
    const auto stays = [&](int half) {
      return ((own[half] - reference[half]) * scale_log2 <= kLargestJumpLog2) &
             (fabsf(reference[half]) * scale_log2 <= kLargestBias<T>);
    };
    return __all_sync(kAllLanes, stays(0) & stays(1));
  }

  // Whether a bet's weights, with these sums, may stand. A weight that outweighs the rest of its row must
  // become the reference: only 1 is rounded without error, and O and the gradients would show any other's.
  // The cap keeps weights within f16, and O finite for values of V up to 2^100. A NaN never stands.
  __device__ __forceinline__ bool holds(const float (&block_sum)[2]) const {
    constexpr float kLargestSum = 1 << kLargestBetLog2;
    const auto limit = [&](int half) { return fminf(fmaf(sum[half], 4.F, kLargestJump), kLargestSum); };
    return (block_sum[0] <= limit(0)) & (block_sum[1] <= limit(1));
  }

  __device__ __forceinline__ void accept(const float (&block_sum)[2]) {
    sum[0] += block_sum[0];
    sum[1] += block_sum[1];
  }

  // Makes `sum` the whole row's. Call once, after the last block.
  __device__ __forceinline__ void finish() {
    sum[0] = sum_across<4>(sum[0]);
    sum[1] = sum_across<4>(sum[1]);
  }

  // Adds a score that has no value to a finished row. Returns what O must be multiplied by.
  __device__ __forceinline__ float add_sink(int half, float score, float scale_log2) {
    const float raised = fmaxf(reference[half], score);
    const float shift = raised == -kInfinity ? 0.F : raised;
    const float correction = ptx::exp2((reference[half] - shift) * scale_log2);
    reference[half] = raised;
    sum[half] = fmaf(sum[half], correction, ptx::exp2((score - shift) * scale_log2));
    return correction;
  }
};

// When a warp bets. A lost bet costs a second pass over the block, and sharp or rising scores lose one after
// another. So after a loss the warp keeps a running maximum, until that has stood still for a while. Each
// tile starts afresh, so that its bits do not depend on which tile ran before it.
//
// `fair` is what OnlineSoftmax::raise returned.
class Bet {
 public:
  __device__ __forceinline__ bool on() const { return pause_ == 0; }

  // After a tile's first block. If a few keys hold most rows' weight, it waits to see whether more follow.
  __device__ __forceinline__ void start(const float (&sum)[2], bool fair) {
    constexpr int kMostLanes = 24;
    const bool peaked = __popc(__ballot_sync(kAllLanes, sum[0] + sum[1] < 3.F)) >= kMostLanes;
    pause_ = !fair ? 1 : peaked ? 3 : 0;
  }

  __device__ __forceinline__ void lose() { pause_ = kPause; }

  // For the next block at least.
  __device__ __forceinline__ void rest() { pause_ = max(pause_, 1); }

  // After a later block on which it raised the references.
  __device__ __forceinline__ void observe(const float (&correction)[2], bool fair) {
    const bool jumped =
        __any_sync(kAllLanes, fminf(correction[0], correction[1]) < 1 / OnlineSoftmax::kLargestJump);
    pause_ = jumped && pause_ > 1 ? kPause : max(pause_ - 1, fair ? 0 : 1);
  }

 private:
  static constexpr int kPause = 24;
  int pause_ = 1;  // blocks until the next bet
};

// What normalises a row; one that saw no key becomes zero.
__device__ __forceinline__ float normaliser(float sum) {
  return sum == 0.F ? 0.F : ptx::reciprocal(sum);
}

__device__ __forceinline__ float log_sum_exp(float reference, float sum, float scale_log2) {
  return sum == 0.F ? -kInfinity : fmaf(reference, scale_log2, __log2f(sum)) * kLn2;
}

template <int kCount>
__device__ __forceinline__ void scale_rows(float (&values)[kCount], const float (&factor)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] *= factor[fragment_half(i)];
}

// A number a query, when queries are the accumulator's rows.
struct ByRow {
  float value[2];

  __device__ __forceinline__ float operator()(int i) const { return value[fragment_half(i)]; }
};

// The same when they are its columns. `values` is in shared memory, in the order of statistic_place.
struct ByColumn {
  const float* values;
  int lane;

  __device__ __forceinline__ float operator()(int i) const {
    const Vector<float> four = reinterpret_cast<const Vector<float>*>(values)[i / 8 * 4 + lane % 4];
    return four.element[fragment_rank(i) % 4];
  }
};

// The same, with the numbers of the first kEarly elements read at once, for a wait to hide their latency.
template <int kEarly>
class EarlyByColumn {
 public:
  __device__ __forceinline__ explicit EarlyByColumn(ByColumn source) : source_(source) {
#pragma unroll
    for (int i = 0; i < kEarly; ++i) early_[fragment_rank(i)] = source(i);
  }

  __device__ __forceinline__ float operator()(int i) const {
    return i < kEarly ? early_[fragment_rank(i) % kHeld] : source_(i);
  }

 private:
  static constexpr int kHeld = larger(kEarly / 2, 1);
  ByColumn source_;
  float early_[kHeld];
};

template <int kCount, typename Statistic>
__device__ __forceinline__ void scores_to_probabilities(float (&scores)[kCount], float scale_log2,
                                                        Statistic lse_log2) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] = ptx::exp2(fmaf(scores[i], scale_log2, -lse_log2(i)));
}

// Leaves out the scale, which is applied once to dQ and dK.
template <int kCount, typename Statistic>
__device__ __forceinline__ void dp_to_ds(float (&dp)[kCount], const float (&p)[kCount], Statistic delta) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) dp[i] = p[i] * (dp[i] - delta(i));
}

// The same under dropout, which also leaves in `p` what is kept of it. Both results still lack the factor
// by which kept weights grow, and `delta` has been divided by it.
template <int kCount, typename Statistic, bool kRowsAreKeys>
__device__ __forceinline__ void dp_to_ds(float (&dp)[kCount], float (&p)[kCount], Statistic delta,
                                         KeptElements<kCount, kRowsAreKeys> kept) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float offset = p[i] * delta(i);
    p[i] = kept[i] ? p[i] : 0.F;
    dp[i] = fmaf(p[i], dp[i], -offset);
  }
}

// The derivative of tanh, from its value. A hidden score of -inf gives 0.
__device__ __forceinline__ float cap_slope(float capped) {
  return __saturatef(fmaf(-capped, capped, 1.F));
}

// Both steps under a softcap, with or without `kept`. The slope needs the capped scores, which `p` holds at
// first, so making P any sooner would take a third accumulator.
template <int kCount, typename Statistic, typename... Kept>
__device__ __forceinline__ void capped_dp_to_ds(float (&dp)[kCount], float (&p)[kCount], float scale_log2,
                                                Statistic lse_log2, Statistic delta, Kept... kept) {
  float slope[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) slope[i] = cap_slope(p[i]);
  scores_to_probabilities(p, scale_log2, lse_log2);
  dp_to_ds(dp, p, delta, kept...);
#pragma unroll
  for (int i = 0; i < kCount; ++i) dp[i] *= slope[i];
}

}  // namespace attnbench::kernels
