// fp32 numbers as pairs of f16: a head, and the rest that rounding left. Together they hold 22 bits.
#pragma once

#include "sm80/tile.cuh"

namespace attnbench::kernels::sm80 {

// The power of two that brings a group's largest magnitude to between 2^14 and 2^15. Numbers down to 2^-17 of
// it keep all their bits, and smaller ones are off by at most 2^-39 of it.
struct SplitScale {
  float factor;
  float unit;  // its inverse

  __device__ __forceinline__ explicit SplitScale(float largest) {
    constexpr uint32_t kOneBinade = 1U << 23;
    const uint32_t unit_bits = max(__float_as_uint(largest) & 0x7F800000U, 15 * kOneBinade) - 14 * kOneBinade;
    unit = __uint_as_float(unit_bits);
    factor = __uint_as_float(254 * kOneBinade - unit_bits);
  }
};

// Of two scaled numbers.
__device__ __forceinline__ void split_pair(float low, float high, uint32_t& heads, uint32_t& rests) {
  heads = pack<__half>(low, high);
  const float2 rounded = __half22float2(reinterpret_cast<const __half2&>(heads));
  rests = pack<__half>(low - rounded.x, high - rounded.y);
}

// Loaded as fp32, then split in place. The two chunks of each eight columns become their heads and their
// rests.
template <int kRows, int kColumns>
struct SplitTile : SharedTile<float, kRows, kColumns> {
  float unit[kRows];

  // By all kThreads, once their own copies have arrived. A warp takes the four rows at a time that it loaded.
  template <int kThreads>
  __device__ __forceinline__ void split() {
    constexpr int kRowsAPass = kThreads / 8;
    const int lane = threadIdx.x % kWarpThreads;
    const int own_row = threadIdx.x / kWarpThreads * 4 + lane / 4 % 4;
    if (kRowsAPass > kRows && own_row >= kRows) return;
    __syncwarp();
#pragma unroll(kColumns > 128 ? 1 : 2)
    for (int first = 0; first < kRows; first += kRowsAPass) {
      const auto chunk = [&](int i) {
        return this->bytes + this->offset(first, own_row, i / 2 * 16 + i % 2, lane / 16 * 8 + lane % 4 * 2);
      };
      Vector<float> values[kColumns / 32];
      float largest = 0.F;
#pragma unroll
      for (int i = 0; i < kColumns / 32; ++i) {
        values[i] = *reinterpret_cast<const Vector<float>*>(chunk(i));
#pragma unroll
        for (const float value : values[i].element) largest = fmaxf(largest, fabsf(value));
      }
      largest = max_across<4>(largest);
      const SplitScale scale(fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 16)));
      if (lane < 16 && lane % 4 == 0) unit[first + own_row] = scale.unit;
#pragma unroll
      for (int i = 0; i < kColumns / 32; i += 2) {
        Vector<uint32_t> heads;
        Vector<uint32_t> rests;
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          const float* two = &values[i + pair / 2].element[pair % 2 * 2];
          split_pair(two[0] * scale.factor, two[1] * scale.factor, heads.element[pair], rests.element[pair]);
        }
        *reinterpret_cast<Vector<uint32_t>*>(chunk(i)) = heads;
        *reinterpret_cast<Vector<uint32_t>*>(chunk(i + 1)) = rests;
      }
    }
  }
};

}  // namespace attnbench::kernels::sm80
