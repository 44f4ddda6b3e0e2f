// Swizzled shared-memory tiles of 2- or 4-byte elements, filled by cp.async.
#pragma once

#include "common/element.cuh"
#include "geometry/swizzle.hpp"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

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

  // By all kThreads of the block. source(row, exists) points at a row's own_column(); the rest of the tile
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

  // Consecutive tokens of one head, which has `tokens` in all.
  template <int kThreads>
  __device__ __forceinline__ void load_tokens(const attnbench_tensor& tensor, int batch, int head,
                                              int first_token, int tokens, int columns) {
    const T* next =
        row_of<T>(tensor, batch, head, first_token + static_cast<int>(threadIdx.x / 8)) + own_column();
    load<kThreads>(columns, [&](int row, bool& exists) {
      exists = Range{0, tokens}.holds(first_token + row);
      const T* pointer = ptx::opaque(next);
      next = pointer + kThreads / 8 * tensor.token_stride;
      return pointer;
    });
  }
};

}  // namespace attnbench::kernels::sm80
