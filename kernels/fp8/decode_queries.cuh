// Brings a tile's queries into shared memory as f16, the only type to which e4m3 widens in one instruction.
#pragma once

#include "serving/schedule.hpp"
#include "sm90/tile_io.cuh"

namespace attnbench::kernels::fp8 {

// A row that kLanes neighbouring threads share, each with a part of it in registers. T is uint8_t for e4m3.
template <typename T, int kChannels, int kLanes>
class QueryRow {
 public:
  // A row that does not exist has no `channels`.
  __device__ __forceinline__ QueryRow(const T* from, int channels, int member) : member_(member) {
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i) {
      const int channel = 16 * piece(i / 2) + 8 * (i % 2);
      uint4& eight = reinterpret_cast<uint4&>(eights_[i]);
      if constexpr (sizeof(T) == 1) {
        eight = widen_e4m3<__half>(channel < channels ? __ldg(reinterpret_cast<const uint2*>(from + channel))
                                                      : uint2{});
      } else {
        eight = channel < channels ? __ldg(reinterpret_cast<const uint4*>(from + channel)) : uint4{};
      }
    }
  }

  // Returns what the row's scores must be multiplied by. bf16 is scaled by a power of two that puts the row's
  // largest element at the top of f16, so every element within 2^-31 of that one stays exact.
  __device__ __forceinline__ float convert() {
    if constexpr (!std::is_same_v<T, __nv_bfloat16>) return 1;
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < 8 * kPieces; ++i) largest = __vmaxu2(largest, pair(i) & 0x7FFF7FFFU);
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      largest = __vmaxu2(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    constexpr int kTop = 14;
    constexpr int kBias = 127;
    const int exponent = max(static_cast<int>(max(largest >> 16, largest & 0xFFFFU) >> 7), kTop + 1) - kBias;
    const float factor = __int_as_float((kBias + kTop - exponent) << 23);
#pragma unroll
    for (int i = 0; i < 8 * kPieces; ++i) {
      const float2 wide = widen_pair<__nv_bfloat16>(pair(i));
      pair(i) = round_pair<__half>(wide.x * factor, wide.y * factor);
    }
    return __int_as_float((kBias + exponent - kTop) << 23);
  }

  // A lane gets four neighbouring channels of a key, where a product has two pairs that are 8 apart. So the
  // even pairs of every 16 channels go first.
  template <int kRows>
  __device__ __forceinline__ void write(sm90::SharedTile<kRows, kChannels>& tile, int row) {
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i) {
      if (piece(i / 2) >= kChannels / 16) continue;
      const int first = i / 2 * 8 + i % 2;
      ptx::store_shared(tile.address() + chunk_offset(kRows, row, 2 * piece(i / 2) + i % 2),
                        {pair(first), pair(first + 2), pair(first + 4), pair(first + 6)});
    }
  }

 private:
  static constexpr int kPieces = ceil_div(kChannels / 16, kLanes);  // of 16 channels

  __device__ __forceinline__ int piece(int own) const {
    return own * kLanes + member_;
  }
  __device__ __forceinline__ uint32_t& pair(int i) {
    return eights_[i / 4].element[i % 4];
  }

  int member_;
  Vector<uint32_t> eights_[2 * kPieces];
};

}  // namespace attnbench::kernels::fp8
