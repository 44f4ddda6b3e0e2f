// A block of V in shared memory, which lands with keys as its rows and is used with channels as its rows.
#pragma once

#include "fp8/value_order.hpp"
#include "sm90/cache_loader.cuh"

namespace attnbench::kernels::fp8 {

// Each 128 channels have a slab, and are transposed within it.
template <int kKeys, int kChannels>
struct ValueTile {
  static constexpr int kSlabs = ceil_div(kChannels, kSlabRowBytes);
  static constexpr int kSlabChannels = kChannels / kSlabs;
  using Landed = sm90::CacheTile<kKeys, kChannels, sm90::Stored::kTransposed>;
  static constexpr int kBytes = Landed::kBytes;
  static_assert(kKeys <= kSlabRowBytes && kKeys % kSquareSide == 0 && kSlabChannels % kSquareSide == 0);

  Landed landed;

  __device__ __forceinline__ uint32_t address() const { return landed.address(); }

  // By each transposing warp: zeroes its part of the keys from `first_key` on.
  __device__ __forceinline__ void clear_from(int first_key, SquareLane own) {
#pragma unroll 1
    for (int down = 0; down < kDown; ++down) {
      if (kSquareSide * down + own.lane < first_key) continue;
#pragma unroll 1
      for (unsigned across = 0; across < kSlabs * kAcross; ++across) {
        ptx::store_shared(
            in_square(landed.address(0, across / kAcross) + own.reads(), down, across % kAcross), {});
      }
    }
    __syncwarp();
  }

  // By each transposing warp.
  __device__ __forceinline__ void transpose(SquareLane own) {
#pragma unroll 1
    for (int slab = 0; slab < kSlabs; ++slab) {
      const Squares squares{landed.address(0, slab), own};
#pragma unroll
      for (int down = 0; down < larger(kDown, kAcross); ++down) {
        if (down % 2 == 0) squares.transpose_two(down, down, down + 1, down + 1);
#pragma unroll
        for (int across = 0; across < down; ++across) squares.transpose_two(down, across, across, down);
      }
    }
  }

 private:
  static constexpr int kDown = kKeys / kSquareSide;
  static constexpr int kAcross = kSlabChannels / kSquareSide;

  struct Squares {
    uint32_t slab;
    SquareLane own;

    static constexpr __device__ bool exists(int down, int across) { return down < kDown && across < kAcross; }

    __device__ __forceinline__ void transpose_two(int down, int across, int other_down,
                                                  int other_across) const {
      uint32_t one[4];
      uint32_t other[4];
      if (exists(down, across)) read(one, down, across);
      if (exists(other_down, other_across)) read(other, other_down, other_across);
      __syncwarp();
      if (exists(down, across)) write(one, across, down);
      if (exists(other_down, other_across)) write(other, other_across, other_down);
    }

    __device__ __forceinline__ void read(uint32_t (&words)[4], int down, int across) const {
      ptx::load_matrices_transposed(words, in_square(slab + own.reads(), down, across));
    }

    __device__ __forceinline__ void write(const uint32_t (&words)[4], int down, int across) const {
      uint32_t turned[4];
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix)
        turned[matrix] = ptx::permute_bytes(words[matrix & 2], words[matrix | 1], own.selector(matrix));
      ptx::store_matrices(in_square(slab + own.writes(), down, across), turned);
    }
  };
};

}  // namespace attnbench::kernels::fp8
