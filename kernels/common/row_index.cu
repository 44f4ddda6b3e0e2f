// Works out on the device, from a pattern's segments, what its tiles would otherwise search for.
#include "plan/tiling.hpp"
#include "ptx/sync.cuh"

namespace attnbench::kernels {
namespace {

constexpr int kThreads = 1024;

// Shorter sequences make tiles of much the same length, and neighbours share most of their columns.
constexpr int kLeastOrderedLength = 256;

struct IndexParams {
  Band band;
  Segments segments;
  TileSchedule schedule;
  Range* ranges;
  int* order;
  int* sequences;
  int ranges_in_all;
};

// A thread a tile: its place is the number of tiles that are longer, or as long and before it.
__device__ __forceinline__ void order_tiles(const IndexParams& params, const Segments& segments) {
  __shared__ int lengths[kThreads];
  const int own = threadIdx.x;
  const int tiles = params.schedule.slice_tiles.value();
  if (own < tiles) {
    const Range rows = params.schedule.tokens_of_rank(own);
    lengths[own] =
        segments.search(params.band, 0, rows.end - 1).end - segments.search(params.band, 0, rows.begin).begin;
  }
  __syncthreads();
  if (own >= tiles) return;
  int place = 0;
  for (int other = 0; other < tiles; ++other) {
    place += lengths[other] > lengths[own] || (lengths[other] == lengths[own] && other < own) ? 1 : 0;
  }
  params.order[place] = own;
}

// Every packed call waits for it, so that case leaves out the code for the others.
template <bool kOnlyPacked>
__global__ void __launch_bounds__(kThreads) index_kernel(const __grid_constant__ IndexParams params) {
  Segments segments = params.segments;
  if constexpr (kOnlyPacked) {
    __builtin_assume(segments.packed());
    segments.chunk = 0;
  }
  ptx::launch_dependents();
  if (blockIdx.x > 0) {
    const int i = (blockIdx.x - 1) * kThreads + threadIdx.x;
    if (i >= params.ranges_in_all) return;
    const int batch = kOnlyPacked ? 0 : i / params.band.rows;
    const int row = i - batch * params.band.rows;
    const int sequence = segments.sequence_of(row);
    params.ranges[i] = segments.seen_in(params.band, batch, sequence, row);
    if (params.sequences != nullptr) params.sequences[i] = sequence;
    return;
  }
  if (params.order != nullptr) order_tiles(params, segments);
  // The next kernel takes this one's end for the end of the one before.
  ptx::wait_for_prerequisite();
}

}  // namespace

RowIndex::RowIndex(const Pattern& pattern, int64_t batch, const TileSchedule& schedule,
                   WorkspaceLayout& layout, bool with_sequences)
    : with_sequences_(with_sequences) {
  const Segments& segments = pattern.segments;
  if (!segments.any()) return;
  const int64_t ranges = (segments.bounds.any() ? batch : 1) * pattern.band.rows;
  if (ranges > kMaxLength) throw Unsupported("with kv_starts or kv_lengths, batch x seq is above 2^29");
  ranges_in_all_ = static_cast<int>(ranges);
  const int length =
      smaller(pattern.band.columns / segments.sequences, segments.chunk != 0 ? segments.chunk : kMaxLength);
  ordered_ =
      schedule.slice_tiles.value() <= kThreads && !segments.bounds.any() && length >= kLeastOrderedLength;
  ranges_ = layout.add<Range>(ranges);
  order_ = layout.add<int>(ordered_ ? schedule.slice_tiles.value() : 0);
  sequences_ = layout.add<int>(with_sequences ? ranges : 0);
}

int* RowIndex::sequences(std::byte* workspace) const {
  return with_sequences_ ? at_offset<int>(workspace, sequences_) : nullptr;
}

void RowIndex::build(Pattern& pattern, TileSchedule& schedule, std::byte* workspace, bool early,
                     cudaStream_t stream) const {
  if (!pattern.segments.any()) return;
  const IndexParams params{pattern.band,
                           pattern.segments,
                           schedule,
                           at_offset<Range>(workspace, ranges_),
                           ordered_ ? at_offset<int>(workspace, order_) : nullptr,
                           sequences(workspace),
                           ranges_in_all_};
  const auto kernel =
      pattern.segments.packed() && pattern.segments.chunk == 0 ? &index_kernel<true> : &index_kernel<false>;
  launch({reinterpret_cast<const void*>(kernel), 1 + ceil_div(ranges_in_all_, kThreads), kThreads, 0, early},
         &params, stream);
  pattern.ranges = params.ranges;
  pattern.ranges_an_entry = pattern.segments.bounds.any() ? pattern.band.rows : 0;
  schedule.tail_order = params.order;
}

}  // namespace attnbench::kernels
