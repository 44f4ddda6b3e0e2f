// Moves whole swizzled tiles: in by TMA, between shared memory and a warp's registers, and out.
#pragma once

#include "common/store_rows.cuh"
#include "geometry/fragment.hpp"
#include "geometry/swizzle.hpp"
#include "ptx/barrier.cuh"
#include "ptx/control.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"

namespace attnbench::kernels::sm90 {

template <int kRows, int kColumns>
struct alignas(kSlabAlignment) SharedTile {
  static constexpr int kBytes = tile_bytes(kRows, kColumns);
  static constexpr int kSlabBytes = kRows * kSlabRowBytes;
  unsigned char bytes[kBytes];

  __device__ __forceinline__ uint32_t address(int row = 0, int slab = 0) const {
    return ptx::shared_address(bytes) + row * kSlabRowBytes + slab * kSlabBytes;
  }

  // By one thread. The map's box is one slab; what lies outside the tensor arrives as zeros.
  __device__ __forceinline__ void load(const CUtensorMap& map, ptx::Corner at, uint32_t barrier,
                                       uint64_t policy) {
#pragma unroll
    for (int slab = 0; slab < slab_count(kColumns); ++slab) {
      ptx::load_box(address(0, slab), map, {slab * kSlabColumns, at.head, at.token, at.batch}, barrier,
                    policy);
    }
  }

  // Where this lane points ldmatrix or stmatrix for the 16 x 16 piece at `first_row`, column 16 * step.
  __device__ __forceinline__ uint32_t piece(int first_row, int step, int lane) const {
    return address(first_row) + chunk_offset(kRows, lane % 16, 2 * step + lane / 16);
  }

  // A warp's 16 rows, as an A operand.
  template <int kCount>
  __device__ __forceinline__ void read_rows(uint32_t (&packed)[kCount], int first_row, int lane) const {
#pragma unroll
    for (int step = 0; step < kCount / 4; ++step)
      ptx::load_matrices(&packed[4 * step], piece(first_row, step, lane));
  }

  template <int kCount>
  __device__ __forceinline__ void write_rows(const uint32_t (&packed)[kCount], int first_row, int lane) {
#pragma unroll
    for (int step = 0; step < kCount / 4; ++step)
      ptx::store_matrices(piece(first_row, step, lane), &packed[4 * step]);
  }
};

template <int kColumns>
__device__ __forceinline__ void prefetch_tile(const CUtensorMap& map, ptx::Corner at) {
#pragma unroll
  for (int slab = 0; slab < slab_count(kColumns); ++slab) {
    ptx::prefetch_box(map, {slab * kSlabColumns, at.head, at.token, at.batch});
  }
}

// Sends a warp's accumulator rows through its own staging tile, in as many rounds as that needs. TMA clips
// what lies outside the tensor. The warp must wait_stores_read before the block ends.
template <typename T, int kCount, int kStagedColumns>
__device__ __forceinline__ void store_staged(const float (&values)[kCount],
                                             SharedTile<kWarpRows, kStagedColumns>& staging,
                                             const CUtensorMap& map, ptx::Corner at, int lane) {
  constexpr int kColumns = 2 * kCount;
#pragma unroll
  for (int first = 0; first < kColumns; first += kStagedColumns) {
    ptx::wait_stores_read();
    __syncwarp();
#pragma unroll
    for (int column = first; column < smaller(first + kStagedColumns, kColumns); column += 16) {
      uint32_t packed[4];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int i = column / 2 + 2 * pair;
        packed[pair] = i < kCount ? pack<T>(values[i % kCount], values[(i + 1) % kCount]) : 0;
      }
      ptx::store_matrices(staging.piece(0, (column - first) / 16, lane), packed);
    }
    ptx::fence_async_shared();
    __syncwarp();
    if (ptx::elect_one()) {
#pragma unroll
      for (int column = first; column < smaller(first + kStagedColumns, kColumns); column += kSlabColumns) {
        ptx::store_box(map, {at.column + column, at.head, at.token, at.batch},
                       staging.address(0, (column - first) / kSlabColumns));
      }
      ptx::commit_stores();
    }
  }
}

}  // namespace attnbench::kernels::sm90
