// Where flash attention rounds. With these roundings the fp64 references become a model of it, whose error
// says what a right kernel can reach on inputs that are hard for its dtype.
#pragma once

#include <cmath>

#include "problem/problem.hpp"

namespace attnbench {

// To the nearest number with this many bits after the leading one. 0 bits leave the value as it is.
ATTNBENCH_HOST_DEVICE double round_to_bits(double value, int bits, int least_exponent = -126) {
  if (bits == 0) return value;
  int exponent = 0;
  frexp(value, &exponent);
  exponent = kernels::larger(exponent - 1, least_exponent);
  return ldexp(rint(ldexp(value, bits - exponent)), exponent - bits);
}

class Rounding {
 public:
  // Rounds nothing.
  constexpr Rounding() = default;

  explicit constexpr Rounding(const Attention& attention)
      : bits_(info_of(info_of(attention.dtype).output).mantissa_bits),
        least_exponent_(info_of(info_of(attention.dtype).output).least_exponent),
        weight_bits_(info_of(attention.dtype).mantissa_bits),
        least_weight_exponent_(info_of(attention.dtype).least_exponent),
        dot_bits_(bits_of_sum(attention.dtype, attention.head_dim)),
        output_bits_(kernels::smaller(bits_, bits_of_sum(attention.dtype, attention.seq_kv))) {
    if (attention.dtype != Dtype::kE4m3) return;
    least_weight_exponent_ -= kE4m3WeightExponent;
    dot_bits_ = kE4m3DotBits;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool active() const { return bits_ != 0; }

  // P in the forward pass, where a row's largest weight is 1.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE double weight(double value) const {
    return round_to_bits(value, weight_bits_, least_weight_exponent_);
  }

  // Another operand of a product, dS among them, or a result. It leaves a value from e4m3 as it is.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE double stored(double value) const {
    return round_to_bits(value, bits_, least_exponent_);
  }

  // O, as the backward pass reads it.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE double output(double value) const {
    return round_to_bits(value, output_bits_, least_exponent_);
  }

  // A score, or dP.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE double dot(double value) const {
    return round_to_bits(value, dot_bits_);
  }

  // Such a sum worked out a second way, as the backward pass does with the scores and with the mean of dP.
  // Its rounding is of the same size, but does not cancel the first.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE double dot_again(double value) const {
    constexpr double kLog2OfE = 1.4426950408889634;
    return active() ? dot(value * kLog2OfE) / kLog2OfE : value;
  }

 private:
  // Kernels multiply the weights by 2 to this power or more before they round them to e4m3.
  static constexpr int kE4m3WeightExponent = 4;
  // FP8 tensor cores cut each of an instruction's 32 products to 13 bits after the largest one's first.
  static constexpr int kE4m3DotBits = 10;

  // In fp32, the roundings of a sum of n terms add up to sqrt(n) of one. Tensor cores split a product
  // of two f32 values into as many as four terms.
  static constexpr int bits_of_sum(Dtype dtype, int64_t products) {
    const int64_t terms = dtype == Dtype::kF32 ? 4 * products : products;
    int bits = info_of(Dtype::kF32).mantissa_bits;
    for (int64_t covered = 1; covered < terms; covered *= 4) --bits;
    return bits;
  }

  int bits_ = 0;
  int least_exponent_ = 0;
  int weight_bits_ = 0;
  int least_weight_exponent_ = 0;
  int dot_bits_ = 0;
  int output_bits_ = 0;
};

}  // namespace attnbench
