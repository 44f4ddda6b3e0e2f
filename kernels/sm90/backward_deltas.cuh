// How a warp that keeps queries makes their sums of dO * O, as a tile opens. It multiplies its 16 rows of dO
// by the transpose of those of O, and keeps the diagonal.
#pragma once

#include "sm90/backward_warp.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class DeltaMaker {
 public:
  // Starts to read O from memory, under the wait for the resident rows.
  __device__ __forceinline__ DeltaMaker(const BackwardWork& work, const BackwardWarp<T, Shared>& warp,
                                        int lane)
      : work_(work), warp_(warp), lane_(lane) {
    if constexpr (kFromMemory) {
      const Tile& tile = warp.tiles.tile();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto* row = reinterpret_cast<const uint4*>(
            row_of<T>(work.late_deltas.o, tile.batch, tile.head, warp.token(half)));
        const int vectors = warp.exists(half) ? work.d_v.channels / 8 : 0;
#pragma unroll
        for (int i = 0; i < kVectors; ++i)
          o_[half][i] = vector(i) < vectors ? __ldcs(row + vector(i)) : uint4{};
      }
    }
  }

  // Adds the sums to `delta`, and stores that.
  __device__ __forceinline__ void add_to(ByRow& delta, Shared& shared, int stage) const {
    float products[2][4] = {};  // with O's first eight rows, and with the others
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      // Any order of the channels will do, if both sides have the same.
      uint32_t d_o[8];
      uint32_t o[8];
      if constexpr (kFromMemory) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int row = warp_.row + fragment_row(lane_, half);
          spread(d_o, half,
                 *reinterpret_cast<const uint4*>(shared.resident_dp[stage].bytes +
                                                 chunk_offset(Shared::kRows, row, vector(i))));
          spread(o, half, o_[half][i]);
        }
      } else {
#pragma unroll
        for (int step = 0; step < 2; ++step) {
          ptx::load_matrices(d_o + 4 * step, shared.resident_dp[stage].piece(warp_.row, 2 * i + step, lane_));
          ptx::load_matrices(o + 4 * step, shared.o[stage].piece(warp_.row, 2 * i + step, lane_));
        }
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int first = j / 2 * 4;
        const int half = j % 2;
        const uint32_t b[2] = {o[first + half], o[first + half + 2]};
        ptx::mma<T>(products[half], d_o + first, b);
      }
    }
    const Tile& tile = warp_.tiles.tile();
    const int row = fragment_row(lane_, 0);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float own = row % 2 == 0 ? products[half][2 * half] : products[half][2 * half + 1];
      const float sum = __shfl_sync(kAllLanes, own, 4 * row + row / 2);
      delta.value[half] = fmaf(sum, work_.late_deltas.keep_probability, delta.value[half]);
      if (lane_ % 4 == 0 && warp_.exists(half))
        work_.statistics.delta[work_.statistics.row(work_.head_index(tile, 0), warp_.token(half))] =
            delta.value[half];
    }
  }

 private:
  static constexpr bool kFromMemory = Shared::kDeltas == Deltas::kFromMemory;
  static constexpr int kVectors = Shared::kValueDim / 32;  // of 16 bytes, that a lane has of each row

  __device__ __forceinline__ int vector(int i) const {
    return 4 * i + lane_ % 4;
  }

  // Over two A operands.
  static __device__ __forceinline__ void spread(uint32_t (&pairs)[8], int half, uint4 vector) {
    pairs[half] = vector.x;
    pairs[half + 2] = vector.y;
    pairs[half + 4] = vector.z;
    pairs[half + 6] = vector.w;
  }

  const BackwardWork& work_;
  const BackwardWarp<T, Shared>& warp_;
  const int lane_;
  uint4 o_[2][kFromMemory ? kVectors : 1];
};

}  // namespace attnbench::kernels::sm90
