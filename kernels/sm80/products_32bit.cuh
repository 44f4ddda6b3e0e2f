// The same two products on fp32 data: rounded to tf32, or with kExact at fp32's accuracy.
//
// An exact product splits each operand into a tf32 head and the rest. a * b is head(a) * head(b), on the tf32
// instruction, plus rest(a) * b + a * rest(b). Those terms are 2^-11 of the first, so bf16 is enough for
// them, and one bf16 instruction, being twice as deep, does both. bf16 has fp32's range, so nothing needs
// scaling.
//
// Tensor cores truncate as they accumulate, a bias that grows with the length of the sum. So exact sums run
// in short pieces that start from zero, and ordinary additions join them.
#pragma once

#include "geometry/fragment.hpp"
#include "sm80/tile.cuh"

namespace attnbench::kernels::sm80 {

template <bool kExact>
struct Products32 {
  using Storage = float;

  template <int kTiles, int kCount, typename Kept, typename Block>
  static __device__ __forceinline__ void over_head(float (&out)[kTiles][kCount], const Kept& kept,
                                                   int first_row, const Block& block, int lane) {
    clear(out);
#pragma unroll
    for (int slab = 0; slab < Block::kChunks; slab += 8) {
      float piece[kTiles][kCount] = {};
      auto& sum = kExact && slab > 0 ? piece : out;
#pragma unroll
      for (int chunk = slab; chunk < slab + 8; chunk += 2) {
        A a[kTiles];
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          uint32_t bits[4];
          ptx::load_matrices(bits, kept.address(first_row + kWarpRows * tile, lane % 16, chunk, lane / 16));
          a[tile] = make_a({as_float(bits[0]), as_float(bits[1]), as_float(bits[2]), as_float(bits[3])});
        }
#pragma unroll
        for (int row = 0; row < Block::kRows; row += 16) {
          uint32_t bits[4];
          ptx::load_matrices(bits, block.address(row, lane % 8 + lane / 16 * 8, chunk, lane / 8 % 2));
          multiply(sum, row / 2, a, as_float(bits[0]), as_float(bits[1]));
          multiply(sum, row / 2 + 4, a, as_float(bits[2]), as_float(bits[3]));
        }
      }
      if (kExact && slab > 0) add_to(out, 0, piece);
    }
  }

  // ldmatrix cannot transpose 32-bit elements. Instead a lane reads four neighbouring columns of the block
  // and uses one in each of four instructions, which permutes the result's columns; store_product knows how.
  // Likewise the weights enter in the accumulator's order, and the block's rows are read to match.
  template <int kTiles, int kCount, int kWeights, typename Block>
  static __device__ __forceinline__ void over_block(float (&out)[kTiles][kCount],
                                                    const float (&weights)[kTiles][kWeights],
                                                    const Block& block, int lane) {
    A a[Block::kRows / 8][kTiles];
#pragma unroll
    for (int i = 0; i < kWeights; i += 4) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        a[i / 4][tile] =
            make_a({weights[tile][i], weights[tile][i + 2], weights[tile][i + 1], weights[tile][i + 3]});
      }
    }
#pragma unroll
    for (int slab = 0; slab < Block::kChunks; slab += 8) {
      float piece[kTiles][16] = {};
#pragma unroll
      for (int row = 0; row < Block::kRows; row += 8) {
        if constexpr (kExact) {
          multiply_slab(piece, 0, a[row / 8], block, row, slab, lane);
        } else {
          multiply_slab(out, 2 * slab, a[row / 8], block, row, slab, lane);
        }
      }
      if constexpr (kExact) add_to(out, 2 * slab, piece);
    }
  }

  template <int kCount, typename Weights>
  static __device__ __forceinline__ void share(const float (&weights)[kCount], Weights& to, int first_row,
                                               int lane) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      unsigned char* chunk =
          to.bytes + Weights::offset(first_row + 8 * fragment_half(i), lane / 4, i / 4 * 2, lane / 2 % 2);
      reinterpret_cast<float2*>(chunk)[lane % 2] = {weights[i], weights[i + 1]};
    }
  }

  // The kept rows are few enough for one piece.
  template <int kTiles, int kCount, typename Weights, typename Kept>
  static __device__ __forceinline__ void over_kept(float (&out)[kTiles][kCount], const Weights& weights,
                                                   int first_weight, const Kept& kept, int first_column,
                                                   int lane) {
    clear(out);
#pragma unroll 4
    for (int row = 0; row < Kept::kRows; row += 8) {
      A a[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const auto read = [&](int half, int side) {
          const int offset =
              Weights::offset(row, 2 * (lane % 4) + side, 4 * tile + 2 * half, first_weight / 4 + lane / 16);
          return reinterpret_cast<const float*>(weights.bytes + offset)[lane / 4 % 4];
        };
        a[tile] = make_a({read(0, 0), read(1, 0), read(0, 1), read(1, 1)});
      }
#pragma unroll
      for (int slab = 0; slab < kCount / 2; slab += 8)
        multiply_slab(out, 2 * slab, a, kept, row, first_column / 4 / 8 * 8 + slab, lane);
    }
  }

 private:
  struct A {
    uint32_t head[4];
    uint32_t correction[4];  // the rests, then the whole values, in bf16
  };

  static __device__ __forceinline__ float as_float(uint32_t bits) {
    return __uint_as_float(bits);
  }

  // The instruction ignores an operand's low 13 bits, so an exact product's head is the value itself.
  static __device__ __forceinline__ uint32_t head_of(float x) {
    return __float_as_uint(kExact ? x : nudge_for_tf32(x));
  }

  static __device__ __forceinline__ A make_a(const float (&x)[4]) {
    A a;
    float rest[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a.head[i] = head_of(x[i]);
      rest[i] = x[i] - truncate_to_tf32(x[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      a.correction[half] = pack<__nv_bfloat16>(rest[half], rest[half + 2]);
      a.correction[half + 2] = pack<__nv_bfloat16>(x[half], x[half + 2]);
    }
    return a;
  }

  // out, from element `first`, += a * eight rows by 32 columns of a tile.
  template <int kTiles, int kCount, typename Source>
  static __device__ __forceinline__ void multiply_slab(float (&out)[kTiles][kCount], int first,
                                                       const A (&a)[kTiles], const Source& source,
                                                       int first_row, int first_chunk, int lane) {
    const auto read = [&](int row) {
      return *reinterpret_cast<const Vector<float>*>(source.bytes +
                                                     Source::offset(first_row, row, first_chunk, lane / 4));
    };
    const Vector<float> even = read(2 * (lane % 4));
    const Vector<float> odd = read(2 * (lane % 4) + 1);
#pragma unroll
    for (int j = 0; j < 4; ++j) multiply(out, first + 4 * j, a, even.element[j], odd.element[j]);
  }

  template <int kTiles, int kCount>
  static __device__ __forceinline__ void multiply(float (&out)[kTiles][kCount], int first,
                                                  const A (&a)[kTiles], float b0, float b1) {
    const uint32_t head[2] = {head_of(b0), head_of(b1)};
    if constexpr (kExact) {
      const uint32_t correction[2] = {
          pack<__nv_bfloat16>(b0, b1),
          pack<__nv_bfloat16>(b0 - truncate_to_tf32(b0), b1 - truncate_to_tf32(b1))};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        ptx::mma<__nv_bfloat16>(&out[tile][first], a[tile].correction, correction);
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) ptx::mma<float>(&out[tile][first], a[tile].head, head);
  }

  template <int kTiles, int kCount, int kPieceCount>
  static __device__ __forceinline__ void add_to(float (&out)[kTiles][kCount], int first,
                                                const float (&piece)[kTiles][kPieceCount]) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kPieceCount; ++i) out[tile][first + i] += piece[tile][i];
    }
  }
};

}  // namespace attnbench::kernels::sm80
