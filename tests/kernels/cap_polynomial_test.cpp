// The polynomial that stands in for a softcap's tanh.
#include "geometry/cap_polynomial.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace attnbench::kernels {
namespace {

ScoreScale capped_at(double cap, double scale = 0.125) {
  return {static_cast<float>(cap * std::numbers::log2e), static_cast<float>(scale / cap)};
}

// A score is either right, or loses the bet, or has no weight to speak of.
void expect_safe_from(float reference, ScoreScale scale) {
  const CapPolynomial cap = cap_polynomial(scale);
  const float bias = -reference * scale.log2;
  for (int step = -4000; step <= 4000; ++step) {
    const float product = static_cast<float>(step) / 1000 / scale.before_tanh;
    const double exact = std::tanh(double{product} * scale.before_tanh) * scale.log2 + bias;
    const double exponent = cap.exponent(product, bias);
    const bool right = std::abs(exponent - exact) <= 6e-6 * scale.log2;
    ASSERT_TRUE(right || exponent > kLargestBetLog2 || std::max(exponent, exact) < -20)
        << "product " << product << ", reference " << reference;
  }
}

TEST(CapPolynomial, IsSafeFromEveryReferenceThatItServes) {
  for (const double softcap : {25, 30, 50, 88}) {
    const ScoreScale scale = capped_at(softcap);
    const CapPolynomial cap = cap_polynomial(scale);
    for (const float reference : {cap.least_reference, cap.most_reference}) {
      ASSERT_TRUE(cap.serves(reference)) << softcap;
      expect_safe_from(reference, scale);
    }
  }
}

TEST(CapPolynomial, ServesOrdinaryScoresUnderGemmasCap) {
  const CapPolynomial cap = cap_polynomial(capped_at(50));
  for (const float score : {-5.F, 0.F, 14.F}) EXPECT_TRUE(cap.serves(std::tanh(score / 50))) << score;
  for (const float score : {-10.F, 16.F, -INFINITY, NAN}) EXPECT_FALSE(cap.serves(score / 50)) << score;
}

TEST(CapPolynomial, ServesNothingWithoutAModerateCapOrOutsideFp32) {
  for (const ScoreScale scale :
       {ScoreScale{1, 0}, capped_at(5), capped_at(100), capped_at(50, 1e-9), capped_at(50, 1e12)}) {
    const CapPolynomial cap = cap_polynomial(scale);
    EXPECT_GT(cap.least_reference, cap.most_reference);
  }
}

}  // namespace
}  // namespace attnbench::kernels
