// Writes accumulator rows, and their softmax state, to global memory straight from registers.
#pragma once

#include "common/element.cuh"
#include "common/forward_output.hpp"
#include "common/softmax.cuh"
#include "geometry/backward_work.hpp"
#include "geometry/fragment.hpp"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels {

// Transposes a 4 x 4 matrix that has a row in each of four neighbouring lanes.
__device__ __forceinline__ void transpose_quad(uint32_t (&row)[4], int lane) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (lane & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const uint32_t got = __shfl_xor_sync(kAllLanes, ptx::select(upper, row[low], row[low | bit]), bit);
      row[low] = ptx::select(upper, got, row[low]);
      row[low | bit] = ptx::select(upper, row[low | bit], got);
    }
  }
}

// Writes one of a thread's two rows without staging, 16 bytes a lane. `columns` is 0 for a row to leave out.
template <typename T, int kCount>
__device__ __forceinline__ void store_direct(const float (&values)[kCount], int half, T* row, int columns,
                                             int lane) {
#pragma unroll
  for (int first = 0; first < kCount; first += 16) {
    uint32_t pairs[4];
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      const int i = first + 4 * chunk + 2 * half;
      pairs[chunk] = i < kCount ? round_pair<T>(values[i % kCount], values[(i + 1) % kCount]) : 0;
    }
    transpose_quad(pairs, lane);
    const int column = 2 * first + 8 * (lane % 4);
    // The compiler splits some plain assignments into four stores, each of which fills only part of a sector.
    if (column < columns)
      __stwb(reinterpret_cast<uint4*>(row + column), uint4{pairs[0], pairs[1], pairs[2], pairs[3]});
  }
}

template <int kCount>
__device__ __forceinline__ void store_direct(const float (&values)[kCount], int half, float* row, int columns,
                                             int lane) {
#pragma unroll
  for (int i = 2 * half; i < kCount; i += 4) {
    const int column = fragment_column(lane, i);
    if (column < columns) *reinterpret_cast<float2*>(row + column) = {values[i], values[i + 1]};
  }
}

// The same for a product that sums over its second operand's rows. In tf32, each four accumulators of 8
// columns interleave to make 32.
template <bool kInterleaved, typename Out, int kCount>
__device__ __forceinline__ void store_product(const float (&values)[kCount], int half, Out* row, int columns,
                                              int lane) {
  if constexpr (!kInterleaved) {
    store_direct(values, half, row, columns, lane);
  } else {
#pragma unroll
    for (int first = 0; first < kCount; first += 16) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int i = first + 2 * half + side;
        const int column = 2 * first + 8 * (lane % 4) + 4 * side;
        if (column >= columns) continue;
        *reinterpret_cast<float4*>(row + column) = {values[i], values[i + 4], values[i + 8], values[i + 12]};
      }
    }
  }
}

// Adds a warp's 16 resident rows, from `token` on, to a gradient's sums, or stores them as the tile's copy.
template <int kRun, bool kKeysResident, int kCount>
__device__ __forceinline__ void store_part(const float (&values)[kCount], const BackwardWork& work,
                                           const GradientSums& sums, const Tile& tile, int token, int lane) {
  if (!Range{0, work.schedule.rows}.holds(token)) return;
  float* first = sums.data + work.part_offset<kKeysResident>(sums, tile, token) + piece_offset(lane, 0, kRun);
#pragma unroll
  for (int i = 0; i < kCount; i += kRun) {
    // The pieces of 16 rows follow one another.
    const bool exists = 2 * i / kPieceColumns < sums.pieces_across;
    Vector<float, kRun> run;
#pragma unroll
    for (int j = 0; j < kRun; ++j) run.element[j] = values[i + j];
    float* to = first + piece_offset(0, i, kRun);
    if (exists && sums.copy_floats != 0) *reinterpret_cast<Vector<float, kRun>*>(to) = run;
    if (exists && sums.copy_floats == 0) ptx::add_run(to, run.element);
  }
}

// Adds its head's sink to a row of a finished softmax, and returns what that row of O must be multiplied by.
__device__ __forceinline__ float join_sink(OnlineSoftmax& softmax, int half, const ForwardOutput& out,
                                           int head) {
  return softmax.add_sink(half, __ldg(out.sinks + head) * out.sink_to_score, out.scale.log2);
}

// Turns a finished softmax's accumulator into O. The sinks join `softmax` here; head_of(half) is a row's
// head.
template <bool kSinks, int kCount, typename HeadOf>
__device__ __forceinline__ void normalise(float (&o)[kCount], OnlineSoftmax& softmax,
                                          const ForwardOutput& out, float boost, HeadOf head_of) {
  float factor[2] = {boost, boost};
  if (kSinks && out.sinks != nullptr) {
#pragma unroll
    for (int half = 0; half < 2; ++half) factor[half] *= join_sink(softmax, half, out, head_of(half));
  }
  scale_rows(o, {factor[0] * normaliser(softmax.sum[0]), factor[1] * normaliser(softmax.sum[1])});
}

__device__ __forceinline__ int64_t dense_index(const ForwardOutput& out, const Tile& tile, TileRow row) {
  return (int64_t{tile.batch} * out.heads + row.head) * out.seq + row.token;
}

__device__ __forceinline__ void store_lse(const ForwardOutput& out, const Tile& tile, TileRow row,
                                          const OnlineSoftmax& softmax, int half, int lane) {
  if (out.lse == nullptr || !row.exists || lane % 4 != 0) return;
  out.lse[dense_index(out, tile, row)] =
      log_sum_exp(softmax.reference[half], softmax.sum[half], out.scale.log2);
}

// Returns where the split's row of O goes.
__device__ __forceinline__ float* store_split_state(const ForwardOutput& out, const Tile& tile, TileRow row,
                                                    const OnlineSoftmax& softmax, int half, int lane) {
  const int64_t index = dense_index(out, tile, row) * out.splits + tile.split;
  if (row.exists && lane % 4 == 0) {
    reinterpret_cast<float2*>(out.split_state)[index] = {softmax.reference[half], softmax.sum[half]};
  }
  return out.split_o + index * out.value_dim;
}

}  // namespace attnbench::kernels
