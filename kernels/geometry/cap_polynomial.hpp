// A softcap without the hardware's tanh, which takes as long as the exponential that follows it.
#pragma once

#include <cmath>

#include "geometry/score_scale.hpp"

namespace attnbench::kernels {

// A bet on a row's reference never lets a weight pass 2 to this power.
inline constexpr int kLargestBetLog2 = 12;

// An odd polynomial that is within 6e-6 of tanh from -0.5 to 0.5, and beyond that is further from zero.
//
// No product needs checking, only the row's reference. From a reference that it `serves`, a product above the
// range loses the bet, and one below has next to no weight by either function.
struct CapPolynomial {
  float factor[3];  // of the product, its cube and its fifth power
  float least_reference;
  float most_reference;

  // What `bias` plus the scaled, capped score of `product` would be.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE float exponent(float product, float bias) const {
    const float square = product * product;
    return fmaf(product, fmaf(square, fmaf(square, factor[2], factor[1]), factor[0]), bias);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool serves(float reference) const {
    return reference >= least_reference && reference <= most_reference;
  }
};

// It serves references only under a softcap from about 24 to 88. Its error grows with the cap, and above that
// the backward pass, which takes tanh, would make other weights.
inline CapPolynomial cap_polynomial(ScoreScale scale) {
  constexpr float kRangeEnd = 0.46F;  // just under tanh(0.5)
  constexpr float kNegligibleLog2 = 20;
  const auto factor = [&](double of_tanh, int power) {
    return static_cast<float>(of_tanh * scale.log2 * std::pow(double{scale.before_tanh}, power));
  };
  const float last = factor(0.11254041, 5);
  constexpr float kLargestCapLog2 = 128;
  if (!std::isnormal(last) || scale.log2 > kLargestCapLog2) return {{}, 1, -1};
  return {{factor(0.99992482, 1), factor(-0.33085481, 3), last},
          kNegligibleLog2 / scale.log2 - kRangeEnd,
          kRangeEnd - kLargestBetLog2 / scale.log2};
}

}  // namespace attnbench::kernels
