// The last kernel of a serving batch: it merges the splits, and clears the tokens that belong to no request.
#include "serving/pass.hpp"

#include "common/split_merger.cuh"
#include "plan/card.hpp"
#include "ptx/sync.cuh"
#include "serving/draw.cuh"
#include "serving/store.cuh"

namespace attnbench::kernels::serving {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = 4;  // a thread
constexpr int kWarpColumns = kWarpThreads * kColumns;

// A warp's columns of a row of O.
template <typename T>
__device__ __forceinline__ void merge_row(const Params& params, int split_row, Range columns, int lane) {
  const Schedule& schedule = params.schedule;
  const Tiler& tiler = schedule.tiler;
  const Span span = find_span(schedule.split_row_ends, tiler.requests.count, split_row, lane);
  const int index = schedule.request_at(span.position);
  const Request request = tiler.requests[index];
  const RequestPlan plan = plan_of(schedule, span.position);
  const int row = split_row - span.items.begin;
  const int head = row % tiler.heads;
  const ForwardOutput out =
      with_score_scale(params.out, schedule.score_scale(index, head / tiler.heads_a_kv_head));
  const RowId at{request.batch, head, request.tokens.begin + row / tiler.heads};
  const int first_slot = plan.first_slot + row * plan.splits;
  const int end = min(columns.end, out.value_dim);
  if (plan.splits <= 4 && end - columns.begin > kWarpColumns) {
#pragma unroll 1
    for (int column = columns.begin + lane * 8; column < end; column += 8 * kWarpThreads)
      merge_splits_of_row<T, 4, 8>(out, at, first_slot, plan.splits, column);
    return;
  }
#pragma unroll 1
  for (int column = columns.begin + lane * kColumns; column < end; column += kWarpColumns) {
    if (plan.splits <= 4) {
      merge_splits_of_row<T, 4, kColumns>(out, at, first_slot, plan.splits, column);
    } else {
      merge_splits_of_row<T, 16, kColumns>(out, at, first_slot, plan.splits, column);
    }
  }
}

template <typename T>
__device__ __forceinline__ void clear_spare_tokens(const Params& params, int warp, int warps, int lane) {
  const Requests& requests = params.schedule.tiler.requests;
  const ForwardOutput& out = params.out;
  const Range used{requests[0].tokens.begin, requests[requests.count - 1].tokens.end};
  const int spare = out.seq - used.size();
  const int64_t rows = int64_t{requests.an_entry.quotient(requests.count)} * spare * out.heads;
  for (int64_t row = warp; row < rows; row += warps) {
    const int64_t token = row / out.heads % spare;
    const RowId at{row / out.heads / spare, row % out.heads, token + (token < used.begin ? 0 : used.size())};
    for (int column = lane * kColumns; column < out.value_dim; column += kWarpColumns)
      merge_splits_of_row<T, 1, kColumns>(out, at, 0, 0, column);
  }
}

// The schedule is whole before this starts.
template <typename T>
__global__ void __launch_bounds__(kThreads) merge_kernel(const __grid_constant__ Params params) {
  const int warps = gridDim.x * (kThreads / kWarpThreads);
  // The first CTAs start while other SMs still work, so they take the first rows.
  const int warp = uniform((blockIdx.x * kThreads + threadIdx.x) / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  // Warps share a wide row only if they would otherwise idle.
  const int rows = __ldcg(params.schedule.split_row_ends + params.schedule.tiler.requests.count - 1);
  const int parts = clamped(warps / max(rows, 1), 1, ceil_div(params.out.value_dim, kWarpColumns));
  const int part_columns = round_up(ceil_div(params.out.value_dim, parts), kWarpColumns);
#pragma unroll 1
  for (int unit = warp; unit < rows * parts; unit += warps) {
    merge_row<T>(params, unit / parts, Range{0, part_columns}.shifted(unit % parts * part_columns), lane);
    __syncwarp();
  }
  clear_spare_tokens<T>(params, warp, warps, lane);
  // What follows in the stream takes this kernel's end for the end of the one before.
  ptx::wait_for_prerequisite();
}

}  // namespace

void merge(const Params& params, Dtype output, int ctas, bool early, cudaStream_t stream) {
  const auto kernel = with_storage_type(output, []<typename T>(T) { return &merge_kernel<T>; });
  launch({reinterpret_cast<const void*>(kernel), ctas, kThreads, 0, early}, &params, stream);
}

}  // namespace attnbench::kernels::serving
