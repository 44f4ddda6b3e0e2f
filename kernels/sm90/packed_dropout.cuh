// Dropout on a warp's packed 16-bit weights, two at a time. It keeps what kept_elements keeps.
#pragma once

#include "geometry/fragment.hpp"
#include "ptx/math.cuh"
#include "ptx/wgmma.cuh"

namespace attnbench::kernels::sm90 {

// Of an accumulator of kCount elements whose rows are queries.
template <int kCount>
class PackedDropout {
 public:
  // The first query and key are multiples of 16.
  __device__ __forceinline__ void draw(const Dropout& dropout, int head_index, int first_query, int first_key,
                                       int lane) {
    const int query = first_query + fragment_row(lane, 0);
#pragma unroll
    for (int square = 0; square < kCount / 8; ++square) {
      const int key = first_key + fragment_column(lane, 8 * square);
      const RandomWords even = dropout.draw(head_index, query, key);
      const RandomWords odd = dropout.draw(head_index, query, key + 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        kept_[2 * square + half] = ptx::permute_bytes(reaching(even.word[half], dropout.threshold()),
                                                      reaching(odd.word[half], dropout.threshold()), 0x7351);
      }
    }
    ptx::pin(kept_);
  }

  __device__ __forceinline__ void apply(uint32_t (&weights)[kCount / 2]) const {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      weights[i] &= ptx::permute_bytes(kept_[i / 4 * 2 + i % 2], 0, i % 4 < 2 ? 0x9988 : 0xBBAA);
    }
  }

 private:
  // Sets the top bit of each 16-bit half that is at least `threshold`, which is not 0.
  static __device__ __forceinline__ uint32_t reaching(uint32_t halves, uint32_t threshold) {
    const uint32_t shift = ((0x8000 - threshold) & 0xFFFF) * 0x10001;
    const uint32_t moved = __vadd2(halves, shift);
    // Either top bit will do if the threshold is at most 0x8000, which leaves the shift's clear. Else it
    // takes both.
    return (halves & moved) | ((halves | moved) & ~shift);
  }

  // A word for each row of a 16 x 16 square. Its bytes' top bits are the thread's four keys there, in order.
  uint32_t kept_[kCount / 4];
};

}  // namespace attnbench::kernels::sm90
