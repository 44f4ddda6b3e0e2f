// What spare warps do for dQ's sums while the consumers add to them. Passes of their own, before and after
// the kernel, would only wait for memory.
//
// No warp waits for a CTA that may not have started. A chunk is zeroed by whoever claims it, and what is not
// finished when its CTA runs out of tiles is left to finish_sums.
#pragma once

#include "sm90/backward_shared.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared>
inline constexpr int kStripFloats = slab_count(Shared::kHeadDim) * kPieceFloats;

// By a whole warp, as is all that follows.
__device__ __forceinline__ bool has_reached(const unsigned* count, int wanted) {
  return __all_sync(kAllLanes, ptx::read_count(count) == wanted);
}

// False if all chunks have been claimed.
template <typename Shared>
__device__ __forceinline__ bool zero_next_chunk(const BackwardWork& work, int lane) {
  constexpr int kChunkFloats = SumsUpkeep::kStrips * kStripFloats<Shared>;
  const SumsUpkeep& upkeep = work.upkeep;
  const unsigned chunk = upkeep.first_slice * upkeep.slice_chunks.value() +
                         uniform(lane == 0 ? atomicAdd(upkeep.claimed, 1) : 0);
  if (chunk >= upkeep.chunks) return false;
  auto* vectors = reinterpret_cast<float4*>(work.d_q.sums.data + int64_t{chunk} * kChunkFloats) + lane;
#pragma unroll 8
  for (int i = 0; i < kChunkFloats / 4; i += kWarpThreads) vectors[i] = {};
  __syncwarp();
  if (lane == 0) ptx::count_done(upkeep.zeroed + upkeep.slice_chunks.quotient(chunk));
  return true;
}

// Follows the tiles, and calls load(tile) in one lane once the tile's sums are zero. That must wait for the
// consumers to end the tile before, and they must wait for it.
template <typename Shared, typename Load>
__device__ __forceinline__ void zero_sums_ahead(const BackwardWork& work, Shared& shared, int lane,
                                                Load load) {
  const SumsUpkeep& upkeep = work.upkeep;
  int previous_slice = -1;
  bool more = true;
  shared.queue.follow([&](const Tile& tile) {
    const int slice = tile.batch * work.schedule.batch_slices.value() + tile.head;
    while (slice >= upkeep.first_slice && !has_reached(upkeep.zeroed + slice, upkeep.slice_chunks.value()))
      more = more && zero_next_chunk<Shared>(work, lane);
    if (lane == 0) {
      load(tile);
      if (previous_slice >= 0) ptx::count_done(upkeep.ended + previous_slice);
    }
    __syncwarp();
    previous_slice = slice;
#pragma unroll 1
    for (int i = 0; more && i < upkeep.chunks_a_tile; ++i) more = zero_next_chunk<Shared>(work, lane);
  });
  if (lane == 0) atomicExch(&shared.out_of_tiles, 1);
}

// A lane takes what kRuns neighbouring lanes of an accumulator have added: neighbouring columns of two rows.
template <typename T>
__device__ __forceinline__ void finish_strip(const BackwardWork& work, const float* sums, T* first_row,
                                             int rows, int lane) {
  constexpr int kRuns = 2;  // as many as the registers hold
  const int64_t stride = work.d_q.tensor.token_stride;
  const int row = fragment_row(lane * kRuns % kWarpThreads, 0);
  const int first_column = lane * kRuns / kWarpThreads * 8 + lane * kRuns % 4 * 2;
  const auto* from = reinterpret_cast<const Vector<float>*>(sums) + lane * kRuns;
  T* to = first_row + row * stride + first_column;
  rows -= row;
#pragma unroll 1
  for (int columns = work.d_q.channels - first_column; columns > 0;
       columns -= 8 * kRuns, from += kWarpThreads * kRuns, to += 8 * kRuns) {
    Vector<float> runs[kRuns];
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i] = from[i];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Vector<uint32_t, kRuns> pairs;
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        pairs.element[i] = round_pair<T>(runs[i].element[2 * half] * work.dq_dk_factor,
                                         runs[i].element[2 * half + 1] * work.dq_dk_factor);
      }
      if (8 * half < rows) *reinterpret_cast<Vector<uint32_t, kRuns>*>(to + 8 * half * stride) = pairs;
    }
  }
  __syncwarp();
}

// Turns this CTA's chunks into dQ, each once all of its slice's tiles have ended.
template <typename T, typename Shared>
__device__ __forceinline__ void finish_sums_behind(const BackwardWork& work, Shared& shared, int lane) {
  constexpr int kNapNs = 1000;
  const SumsUpkeep& upkeep = work.upkeep;
  const int slice_tiles = work.schedule.slice_tiles.value() * work.schedule.splits.value();
  unsigned strips = 0;
  while (uniform(lane == 0 ? atomicOr(&shared.out_of_tiles, 0) : 0) == 0) {
    const int chunk = strips / SumsUpkeep::kStrips * gridDim.x + blockIdx.x;
    const int strip = strips % SumsUpkeep::kStrips;
    if (chunk >= upkeep.chunks) break;
    const float* sums =
        work.d_q.sums.data + (int64_t{chunk} * SumsUpkeep::kStrips + strip) * kStripFloats<Shared>;
    if (strip == 0 && !has_reached(upkeep.ended + upkeep.slice_chunks.quotient(chunk), slice_tiles)) {
      __nanosleep(kNapNs);
      continue;
    }
    const int head_index = upkeep.head_chunks.quotient(chunk);
    const int token = upkeep.head_chunks.remainder(chunk) * kTokenPadding + strip * kWarpRows;
    finish_strip(work, sums,
                 row_of<T>(work.d_q.tensor, upkeep.heads.quotient(head_index),
                           upkeep.heads.remainder(head_index), token),
                 work.pattern.band.columns - token, lane);
    ++strips;
  }
  if (lane == 0) upkeep.finished[blockIdx.x] = strips;
}

}  // namespace attnbench::kernels::sm90
