#include "plan/tiling.hpp"

#include "common/softmax.cuh"
#include "plan/card.hpp"
#include "ptx/sync.cuh"

namespace attnbench::kernels {
namespace {

constexpr int kThreads = 128;

struct MergeParams {
  ForwardOutput out;
  int rows;
  Divisor row_threads;
};

template <int kCount>
__device__ __forceinline__ Vector<float, kCount> load_past_l1(const float* from) {
  const auto loaded = __ldcg(reinterpret_cast<const std::conditional_t<kCount == 4, float4, float>*>(from));
  return reinterpret_cast<const Vector<float, kCount>&>(loaded);
}

// A thread takes kColumns of a row, and has the loads of kBatch splits in flight together: the kernel's time
// is memory latency.
template <typename T, int kBatch, int kColumns>
__global__ void merge_kernel(const MergeParams merge) {
  const ForwardOutput& params = merge.out;
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int row = merge.row_threads.quotient(thread);
  const int column = merge.row_threads.remainder(thread) * kColumns;
  if (row >= merge.rows) return;
  const int head_index = row / params.seq;
  T* out =
      row_of<T>(params.o, head_index / params.heads, head_index % params.heads, row % params.seq) + column;
  const float2* states = reinterpret_cast<const float2*>(params.split_state) + int64_t{row} * params.splits;
  const float* values = params.split_o + int64_t{row} * params.splits * params.value_dim + column;
  ptx::wait_for_prerequisite();

  const bool sinks = params.sinks != nullptr;
  float reference = sinks ? params.sinks[head_index % params.heads] * params.sink_to_score : -kInfinity;
  float sum = sinks ? 1.F : 0.F;
  float total[kColumns] = {};
  for (int first = 0; first < params.splits; first += kBatch) {
    float2 state[kBatch];
    Vector<float, kColumns> value[kBatch] = {};
    float raised = reference;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool exists = first + i < params.splits;
      state[i] = exists ? __ldcg(states + first + i) : float2{-kInfinity, 0.F};
      if (exists) value[i] = load_past_l1<kColumns>(values + (first + i) * params.value_dim);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) raised = fmaxf(raised, state[i].x);
    const float shift = raised == -kInfinity ? 0.F : raised;
    const float correction = ptx::exp2((reference - shift) * params.scale.log2);
    reference = raised;
    sum *= correction;
#pragma unroll
    for (float& element : total) element *= correction;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = ptx::exp2((state[i].x - shift) * params.scale.log2);
      sum += weight * state[i].y;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) total[j] += weight * value[i].element[j];
    }
  }
  Vector<T, kColumns> merged;
#pragma unroll
  for (int j = 0; j < kColumns; ++j) merged.element[j] = T(total[j] * normaliser(sum));
  *reinterpret_cast<Vector<T, kColumns>*>(out) = merged;
  if (params.lse != nullptr && column == 0) params.lse[row] = log_sum_exp(reference, sum, params.scale.log2);
}

}  // namespace

void merge_splits(const Problem& problem, const ForwardOutput& out, bool early, cudaStream_t stream) {
  // Splits fill the card, so few of them mean many rows.
  constexpr int kFewSplits = 4;
  const bool wide = out.splits <= kFewSplits;
  const auto kernel = with_storage_type(problem.dtype, [wide]<typename T>(T) {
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
