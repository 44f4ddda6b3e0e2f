// How a product of Q and K becomes a weight's exponent.
#pragma once

#include <numbers>

#include "problem/stored_rows.hpp"

namespace attnbench::kernels {

// Under a softcap the kernels' score is tanh(before_tanh * product), and the cap is part of `log2`. Otherwise
// it is the product.
struct ScoreScale {
  float log2;         // makes a score the exponent of 2
  float before_tanh;  // 0 without a softcap

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool capped() const { return before_tanh != 0; }

  // For products that are 1 / factor of their real value.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE ScoreScale times(float factor) const {
    return capped() ? ScoreScale{log2, before_tanh * factor} : ScoreScale{log2 * factor, 0};
  }
};

// Of the products of Q and K in e4m3. A head of zeros may have a scale of 0, by which a hidden score's -inf
// cannot be multiplied, or a tiny one, by which nothing can be divided.
ATTNBENCH_HOST_DEVICE float product_scale(const attnbench_scale& q, const attnbench_scale& k, int sequence,
                                          int kv_head) {
  const float scale = scale_of(q, sequence, kv_head) * scale_of(k, sequence, kv_head);
  constexpr float kLeast = 0x1p-60F;
  return scale < kLeast ? kLeast : scale;
}

inline ScoreScale score_scale(const Attention& attention) {
  const double scale = attention.softmax_scale();
  if (attention.softcap == 0) return {static_cast<float>(scale * std::numbers::log2e), 0};
  return {static_cast<float>(attention.softcap * std::numbers::log2e),
          static_cast<float>(scale / attention.softcap)};
}

}  // namespace attnbench::kernels
