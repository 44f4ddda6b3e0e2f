// The 8-bit float with four bits of exponent and three of mantissa, a NaN and no infinities.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "problem/dtype.hpp"

namespace attnbench::cpu {

class E4m3 {
 public:
  // Rounds to the nearest, ties to even, and saturates.
  explicit E4m3(float value) : bits_(std::signbit(value) ? kSign : 0) {
    const float size = std::min(std::abs(value), kLargestE4m3);
    if (std::isnan(value)) {
      bits_ |= kNan;
    } else if (size < kLeastNormal) {
      bits_ |= static_cast<uint8_t>(std::rint(size / kStep));
    } else {
      const auto wide = std::bit_cast<uint32_t>(size);
      const uint32_t nudged = wide + (1U << (kDroppedBits - 1)) - 1 + ((wide >> kDroppedBits) & 1U);
      bits_ |= static_cast<uint8_t>((nudged >> kDroppedBits) - kBiasGap);
    }
  }

  explicit operator float() const {
    const uint32_t code = bits_ & kNan;
    if (code == kNan) return std::numeric_limits<float>::quiet_NaN();
    const float subnormal = static_cast<float>(code) * kStep;
    const float size =
        subnormal < kLeastNormal ? subnormal : std::bit_cast<float>((code + kBiasGap) << kDroppedBits);
    return (bits_ & kSign) != 0 ? -size : size;
  }

 private:
  static constexpr uint8_t kSign = 0x80;
  static constexpr uint8_t kNan = 0x7F;
  static constexpr float kLeastNormal = 0x1p-6F;
  static constexpr float kStep = 0x1p-9F;                  // between subnormal numbers
  static constexpr uint32_t kDroppedBits = 20;             // of a float's mantissa
  static constexpr uint32_t kBiasGap = (127U - 7U) << 3U;  // between the two exponents, in this one's place

  uint8_t bits_;
};

}  // namespace attnbench::cpu
