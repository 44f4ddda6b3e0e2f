// Which weights dropout keeps: a function of the seed, the head and the pair, so that nobody stores the mask.
#pragma once

#include "geometry/basics.hpp"

namespace attnbench::kernels {

struct RandomWords {
  uint32_t word[2];
};

// The Philox2x32-10 counter-based generator (Salmon, Moraes, Dror and Shaw, SC 2011).
ATTNBENCH_HOST_DEVICE RandomWords philox(uint32_t first, uint32_t second, uint32_t key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t product = uint64_t{0xD256D193U} * first;
    first = static_cast<uint32_t>(product >> 32) ^ key ^ second;
    second = static_cast<uint32_t>(product);
    key += 0x9E3779B9U;
  }
  return {{first, second}};
}

// One draw serves queries q and q + 8 and keys k and k + 8 of an aligned 16 x 16 square. A thread holds such
// a foursome whether its accumulator is the scores or their transpose.
class Dropout {
 public:
  constexpr Dropout() = default;

  // The probability is rounded to a multiple of 2^-16, never to 0 or 1, and the scale follows the rounded
  // one.
  constexpr Dropout(double probability, uint64_t seed)
      : threshold_(probability > 0 ? clamped(static_cast<uint32_t>(probability * 0x1p17 + 1) / 2, 1U, 0xFFFFU)
                                   : 0),
        key_(key_of(seed)) {}

  static ATTNBENCH_HOST_DEVICE uint32_t key_of(uint64_t seed) {
    return philox(static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32), 0).word[0];
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE uint32_t key() const { return key_; }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Dropout with_key(uint32_t key) const {
    Dropout other = *this;
    other.key_ = key;
    return other;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool active() const { return threshold_ != 0; }

  // What the kept weights are multiplied by.
  template <typename Real>
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Real scale() const {
    return Real{0x10000} / static_cast<Real>(0x10000 - threshold_);
  }

  // `head_index` is batch * heads + query head. Bit 3 of `query` and of `key` is ignored.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE RandomWords draw(int64_t head_index, int64_t query, int64_t key) const {
    return philox(static_cast<uint32_t>(query) & ~8U, static_cast<uint32_t>(key) & ~8U,
                  key_ + static_cast<uint32_t>(head_index));
  }

  // The halves are bit 3 of the query and of the key.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool keeps(RandomWords drawn, int query_half, int key_half) const {
    const uint32_t word = query_half == 0 ? drawn.word[0] : drawn.word[1];
    return (key_half == 0 ? word << 16 : word) >= threshold_ << 16;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool keeps(int64_t head_index, int64_t query, int64_t key) const {
    return keeps(draw(head_index, query, key), static_cast<int>(query >> 3 & 1),
                 static_cast<int>(key >> 3 & 1));
  }

  // For both key halves of a drawn word at once: sets the top bit of each 16 that are kept. Needs `active`.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE uint32_t keeps_halves(uint32_t halves) const {
    const uint32_t shift = ((0x8000 - threshold_) & 0xFFFF) * 0x10001;
#ifdef __CUDA_ARCH__
    const uint32_t moved = __vadd2(halves, shift);
#else
    const uint32_t moved = ((halves + shift) & 0xFFFFU) | ((halves & 0xFFFF0000U) + (shift & 0xFFFF0000U));
#endif
    // Either top bit will do if the threshold is at most 0x8000, which leaves the shift's clear. Else it
    // takes both.
    return (halves & moved) | ((halves | moved) & ~shift);
  }

 private:
  uint32_t threshold_ = 0;  // a weight is kept if its 16 random bits reach this
  uint32_t key_ = 0;
};

}  // namespace attnbench::kernels
