#include "plan/tiling.hpp"

#include "common/split_merger.cuh"
#include "plan/card.hpp"

namespace attnbench::kernels {
namespace {

constexpr int kThreads = 128;

struct MergeParams {
  ForwardOutput out;
  int rows;
  Divisor row_threads;
};

template <typename T, int kBatch, int kColumns>
__global__ void merge_kernel(const MergeParams merge) {
  const ForwardOutput& params = merge.out;
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int row = merge.row_threads.quotient(thread);
  const int column = merge.row_threads.remainder(thread) * kColumns;
  if (row >= merge.rows) return;
  const int head_index = row / params.seq;
  merge_splits_of_row<T, kBatch, kColumns>(
      params, {head_index / params.heads, head_index % params.heads, row % params.seq},
      int64_t{row} * params.splits, params.splits, column);
}

}  // namespace

void merge_splits(const Problem& problem, const ForwardOutput& out, bool early, cudaStream_t stream) {
  // Splits fill the card, so few of them mean many rows.
  constexpr int kFewSplits = 4;
  const bool wide = out.splits <= kFewSplits;
  const auto kernel = with_storage_type(problem.o.dtype, [wide]<typename T>(T) {
    return wide ? &merge_kernel<T, kFewSplits, 4> : &merge_kernel<T, 16, 1>;
  });
  const MergeParams params{out, static_cast<int>(problem.query_rows()),
                           Divisor(problem.value_dim() / (wide ? 4 : 1))};
  launch({.entry = reinterpret_cast<const void*>(kernel),
          .ctas = ceil_div(params.rows * params.row_threads.value(), kThreads),
          .threads = kThreads,
          .dependent = early},
         &params, stream);
}

}  // namespace attnbench::kernels
