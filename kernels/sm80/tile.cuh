// Swizzled shared-memory tiles of 2- or 4-byte elements, filled by cp.async.
#pragma once

#include "common/element.cuh"
#include "geometry/fragment.hpp"
#include "geometry/swizzle.hpp"
#include "ptx/warp.cuh"

namespace attnbench::kernels::sm80 {

template <typename T, int kRowCount, int kColumnCount>
struct alignas(kSlabRowBytes) SharedTile {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kChunkColumns = Vector<T>::kSize;
  static constexpr int kChunks = kColumns / kChunkColumns;
  static constexpr int kSlabs = ceil_div(kChunks, 8);
  unsigned char bytes[kSlabs * kRows * kSlabRowBytes];

  // The offset of 16 bytes. With the constant parts apart, they fold into the instruction.
  static __device__ __forceinline__ int offset(int first_row, int lane_row, int first_chunk, int lane_chunk) {
    return (chunk_offset(kRows, lane_row, lane_chunk) ^ (first_chunk % 8 * 16)) +
           (first_chunk / 8 * kRows + first_row) * kSlabRowBytes;
  }

  // `first_row` is a multiple of 8, and `first_chunk` shares no bit with `lane_chunk`.
  __device__ __forceinline__ uint32_t address(int first_row, int lane_row, int first_chunk,
                                              int lane_chunk) const {
    return ptx::shared_address(bytes) + offset(first_row, lane_row, first_chunk, lane_chunk);
  }

  static __device__ __forceinline__ int own_column() { return threadIdx.x % 8 * kChunkColumns; }

  // By all kThreads of the CTA. source(row, exists) points at a row's own_column(); the rest of the tile
  // becomes zeros.
  template <int kThreads, typename Source>
  __device__ __forceinline__ void load(int columns, Source source) {
    constexpr int kRowsAPass = kThreads / 8;
    const int own_row = threadIdx.x / 8;
    const int own_chunk = threadIdx.x % 8;
    if (kRowsAPass > kRows && own_row >= kRows) return;
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsAPass) {
      bool exists = false;
      const T* row = source(first + own_row, exists);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += 8) {
        ptx::copy_async(address(first, own_row, chunk, own_chunk), row + chunk * kChunkColumns,
                        exists && (chunk + own_chunk) * kChunkColumns < columns);
      }
    }
  }

  // Consecutive tokens of one head. Those outside `tokens` are not read.
  template <int kThreads>
  __device__ __forceinline__ void load_tokens(const attnbench_tensor& tensor, int batch, int head,
                                              int first_token, Range tokens, int columns) {
    const T* next =
        row_of<T>(tensor, batch, head, first_token + static_cast<int>(threadIdx.x / 8)) + own_column();
    load<kThreads>(columns, [&](int row, bool& exists) {
      exists = tokens.holds(first_token + row);
      const T* pointer = ptx::opaque(next);
      next = pointer + kThreads / 8 * tensor.token_stride;
      return pointer;
    });
  }
};

// Passes a warp's accumulators to another warp through such a tile, in fp32.
struct Fp32Weights {
  template <int kTiles, int kCount, typename Weights>
  static __device__ __forceinline__ void hand_over(const float (&weights)[kTiles][kCount], Weights& to,
                                                   int first_row, int lane) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        *reinterpret_cast<float2*>(to.bytes + pair_offset<Weights>(first_row + kWarpRows * tile, i, lane)) = {
            weights[tile][i], weights[tile][i + 1]};
      }
    }
  }

  template <int kTiles, int kCount, typename Weights>
  static __device__ __forceinline__ void scale_by_handed(float (&weights)[kTiles][kCount],
                                                         const Weights& from, int first_row, int lane) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const float2 pair = *reinterpret_cast<const float2*>(
            from.bytes + pair_offset<Weights>(first_row + kWarpRows * tile, i, lane));
        weights[tile][i] *= pair.x;
        weights[tile][i + 1] *= pair.y;
      }
    }
  }

 private:
  template <typename Weights>
  static __device__ __forceinline__ int pair_offset(int first_row, int i, int lane) {
    return Weights::offset(first_row + 8 * fragment_half(i), lane / 4, i / 4 * 2, lane / 2 % 2) +
           lane % 2 * 8;
  }
};

}  // namespace attnbench::kernels::sm80
