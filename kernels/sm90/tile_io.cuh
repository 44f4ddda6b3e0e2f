// Swizzled tiles in shared memory: how they come in by TMA, how they are multiplied, and how results leave.
#pragma once

#include "common/store_rows.cuh"
#include "geometry/fragment.hpp"
#include "geometry/swizzle.hpp"
#include "ptx/sync.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"
#include "sm90/bounded_keys.hpp"
#include "sm90/pipeline.cuh"

namespace attnbench::kernels::sm90 {

// Where one thread loads a batch entry's tokens from.
struct TokenSource {
  const CUtensorMap* map;
  int first = 0;  // the token that is the map's token 0

  // `bounded` may be null.
  __device__ __forceinline__ TokenSource(const CUtensorMap& whole, const BoundedKeys* bounded,
                                         KeyTensor which, int batch)
      : map(&whole) {
    if (bounded == nullptr) return;
    map = &bounded[batch].map[which];
    first = bounded[batch].first;
    ptx::acquire_map(*map);
  }
};

// The maps by which a tile's slabs are loaded. The last one's box may be narrower than a slab: its rows land
// where they would otherwise, and the rest of them stays as it was.
struct SlabMaps {
  const CUtensorMap* most;
  const CUtensorMap* last;
  int last_columns = kSlabColumns;

  __device__ __forceinline__ SlabMaps(const CUtensorMap& all) : most(&all), last(&all) {}

  // `trimmed` is not read if `columns` is a whole slab.
  __device__ __forceinline__ SlabMaps(const CUtensorMap& whole, const CUtensorMap& trimmed, int columns)
      : most(&whole), last(columns < kSlabColumns ? &trimmed : &whole), last_columns(columns) {}

  __device__ __forceinline__ const CUtensorMap& of_slab(int slab, int columns) const {
    return slab == slab_count(columns) - 1 ? *last : *most;
  }

  __device__ __forceinline__ int loaded_bytes(int rows, int columns) const {
    return rows * (last_slab_start(columns) + last_columns) * (kSlabRowBytes / kSlabColumns);
  }
};

template <int kRows, int kColumns>
struct alignas(kSlabAlignment) SharedTile {
  static constexpr int kBytes = tile_bytes(kRows, kColumns);
  static constexpr int kSlabBytes = kRows * kSlabRowBytes;
  unsigned char bytes[kBytes];

  __device__ __forceinline__ uint32_t address(int row = 0, int slab = 0) const {
    return ptx::shared_address(bytes) + row * kSlabRowBytes + slab * kSlabBytes;
  }

  // By one thread. A map's box is one slab; what lies outside the tensor arrives as zeros.
  __device__ __forceinline__ void load(SlabMaps maps, ptx::Corner at, uint32_t barrier, uint64_t policy) {
#pragma unroll
    for (int slab = 0; slab < slab_count(kColumns); ++slab) {
      ptx::load_box(address(0, slab), maps.of_slab(slab, kColumns),
                    {at.column + slab * kSlabColumns, at.head, at.token, at.batch}, barrier, policy);
    }
  }

  // Where this lane points ldmatrix or stmatrix for the 16 x 16 piece at `first_row`, column 16 * step.
  __device__ __forceinline__ uint32_t piece(int first_row, int step, int lane) const {
    return address(first_row) + chunk_offset(kRows, lane % 16, 2 * step + lane / 16);
  }

  // A warp's 16 rows, as an A operand.
  template <int kCount>
  __device__ __forceinline__ void read_rows(uint32_t (&pairs)[kCount], int first_row, int lane) const {
#pragma unroll
    for (int step = 0; step < kCount / 4; ++step)
      ptx::load_matrices(&pairs[4 * step], piece(first_row, step, lane));
  }

  template <int kCount>
  __device__ __forceinline__ void write_rows(const uint32_t (&pairs)[kCount], int first_row, int lane) {
#pragma unroll
    for (int step = 0; step < kCount / 4; ++step)
      ptx::store_matrices(piece(first_row, step, lane), &pairs[4 * step]);
  }
};

// By the whole CTA, for tiles of which TMA leaves a part alone. Stale NaNs would spoil the sums over trimmed
// columns, and in Q's rows past the last whole pack of heads they would force the slow softmax.
template <typename Tiles>
__device__ __forceinline__ void clear_for_wgmma(Tiles& tiles) {
  uint4* pieces = reinterpret_cast<uint4*>(&tiles);
  for (int i = threadIdx.x; i < sizeof(tiles) / sizeof(uint4); i += blockDim.x) pieces[i] = {};
  ptx::fence_async_shared();
}

template <int kColumns>
__device__ __forceinline__ void prefetch_tile(SlabMaps maps, ptx::Corner at) {
#pragma unroll
  for (int slab = 0; slab < slab_count(kColumns); ++slab) {
    ptx::prefetch_box(maps.of_slab(slab, kColumns), {slab * kSlabColumns, at.head, at.token, at.batch});
  }
}

// Sends a warp's accumulator rows through its own staging tile, in as many rounds as that needs. TMA clips
// what lies outside the tensor. The warp must wait_stores_read before the CTA ends.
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
      uint32_t pairs[4];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int i = column / 2 + 2 * pair;
        pairs[pair] = i < kCount ? round_pair<T>(values[i % kCount], values[(i + 1) % kCount]) : 0;
      }
      ptx::store_matrices(staging.piece(0, (column - first) / 16, lane), pairs);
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

// The same without TMA, in a quarter of the instructions of trading the rows between lanes. Lanes 2r and
// 2r + 1 give row r and its columns, and eight lanes store each of its lines.
template <typename T, int kCount, int kColumns>
__device__ __forceinline__ void store_through(const float (&o)[kCount],
                                              SharedTile<kWarpRows, kColumns>& staging, T* row, int columns,
                                              int lane) {
#pragma unroll
  for (int first = 0; first < 2 * kCount; first += kColumns) {
    uint32_t pairs[kColumns / 4];
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i)
      pairs[i] = round_pair<T>(o[first / 2 + 2 * i], o[first / 2 + 2 * i + 1]);
    __syncwarp();
    staging.write_rows(pairs, 0, lane);
    __syncwarp();
#pragma unroll
    for (int four = 0; four < kWarpRows; four += 4) {
      const int index = four + lane / 8;
      T* to = reinterpret_cast<T*>(__shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(row), 2 * index));
      const int end = __shfl_sync(kAllLanes, columns, 2 * index);
#pragma unroll
      for (int slab = 0; slab < slab_count(kColumns); ++slab) {
        const int chunk = 8 * slab + lane % 8;
        const uint4 eight =
            *reinterpret_cast<const uint4*>(staging.bytes + chunk_offset(kWarpRows, index, chunk));
        if (first + 8 * chunk < end) __stwb(reinterpret_cast<uint4*>(to + first + 8 * chunk), eight);
      }
    }
  }
}

// Part of a swizzled tile of kRows rows, from byte `address + offset` on. What changes from step to step
// belongs in `offset`, so that encoding the address stays out of the loop.
template <SumOver kAxis, int kRows>
struct Operand {
  static constexpr bool kTransposed = kAxis == SumOver::kRows;
  uint32_t address;
  uint32_t offset = 0;

  // Pinned, or the compiler would keep every step's descriptor of a fixed tile in registers.
  __device__ __forceinline__ uint32_t first() const {
    uint32_t low[1] = {descriptor_low(address, kAxis, kRows) + offset / 16};
    ptx::pin(low);
    return low[0];
  }

  static __device__ __forceinline__ uint64_t descriptor(uint32_t first, int step) {
    return (uint64_t{kDescriptorHigh} << 32) | (first + step_offset(kAxis, kRows, step) / 16);
  }
};

template <int kRows>
using OverColumns = Operand<SumOver::kColumns, kRows>;
template <int kRows>
using OverRows = Operand<SumOver::kRows, kRows>;

// d (+)= a * b over kDepth terms. The accumulator's size gives the product's width. The caller fences,
// commits and waits.
template <typename T, int kDepth, int kCount, SumOver kAxis, int kRows, typename B>
__device__ __forceinline__ void multiply(float (&d)[kCount], Operand<kAxis, kRows> a, B b, bool accumulate) {
  const uint32_t a_first = a.first();
  const uint32_t b_first = b.first();
#pragma unroll
  for (int step = 0; step < ceil_div(kDepth, 16); ++step) {
    ptx::wgmma<T, kAxis == SumOver::kRows, B::kTransposed>(
        d, a.descriptor(a_first, step), b.descriptor(b_first, step), accumulate || step > 0);
  }
}

template <typename T, int kDepth, int kCount, typename B>
__device__ __forceinline__ void multiply(float (&d)[kCount], const uint32_t* a, B b, bool accumulate) {
  const uint32_t b_first = b.first();
#pragma unroll
  for (int step = 0; step < ceil_div(kDepth, 16); ++step) {
    ptx::wgmma<T, B::kTransposed>(d, a + 4 * step, b.descriptor(b_first, step), accumulate || step > 0);
  }
}

// The same as two products of half the width, over a B whose rows are summed. ptxas holds each wgmma to the
// registers that the kernel starts with, which four warpgroups do not have for 256 columns.
template <typename T, int kDepth, int kCount, typename A, int kRows>
__device__ __forceinline__ void multiply_in_halves(float (&d)[kCount], A a, OverRows<kRows> b,
                                                   bool accumulate) {
  using Half = float[kCount / 2];
  multiply<T, kDepth>(reinterpret_cast<Half&>(d[0]), a, b, accumulate);
  b.address += tile_bytes(kRows, kCount);
  multiply<T, kDepth>(reinterpret_cast<Half&>(d[kCount / 2]), a, b, accumulate);
}

// ptxas moves a wgmma wait to the top of its basic block, above the work that was meant to overlap the
// product. Polling a stage that this warp already holds ends the block, so `values` are computed first.
template <typename Value, int kCount, int kStages>
__device__ __forceinline__ void keep_before_wait(Value (&values)[kCount], const Ring<kStages>& ring,
                                                 Cursor<kStages> held) {
  ptx::pin(values);
  ring.wait_full(held);
}

}  // namespace attnbench::kernels::sm90
