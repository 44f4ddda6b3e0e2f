#include "common/merge_splits.hpp"

#include "api/card.hpp"
#include "common/online_softmax.cuh"
#include "ptx/control.cuh"

namespace attnbench::kernels {
namespace {

// Splits whose loads are in flight together; the kernel's time is memory latency.
constexpr int kBatch = 16;

// A block a row, a thread a column.
template <typename T>
__global__ void merge_kernel(const ForwardOutput params) {
  const int row = blockIdx.x;
  const int head_index = row / params.seq;
  T* out = row_of<T>(params.o, head_index / params.heads, head_index % params.heads, row % params.seq);
  const float2* states = reinterpret_cast<const float2*>(params.split_state) + int64_t{row} * params.splits;
  const float* values = params.split_o + int64_t{row} * params.splits * params.head_dim + threadIdx.x;
  ptx::wait_for_prerequisite();

  float reference = -kInfinity;
  float sum = 0.F;
  float total = 0.F;
  for (int first = 0; first < params.splits; first += kBatch) {
    float2 state[kBatch];
    float value[kBatch];
    float raised = reference;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool exists = first + i < params.splits;
      state[i] = exists ? __ldcg(states + first + i) : float2{-kInfinity, 0.F};
      value[i] = exists ? __ldcg(values + (first + i) * params.head_dim) : 0.F;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) raised = fmaxf(raised, state[i].x);
    const float shift = raised == -kInfinity ? 0.F : raised;
    const float correction = ptx::exp2((reference - shift) * params.scale_log2);
    reference = raised;
    sum *= correction;
    total *= correction;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = ptx::exp2((state[i].x - shift) * params.scale_log2);
      sum += weight * state[i].y;
      total += weight * value[i];
    }
  }
  out[threadIdx.x] = T(total * normaliser(sum));
  if (params.lse != nullptr && threadIdx.x == 0)
    params.lse[row] = log_sum_exp(reference, sum, params.scale_log2);
}

}  // namespace

void merge_splits(const Problem& problem, const ForwardOutput& out, bool early, cudaStream_t stream) {
  const auto kernel = with_storage_type(problem.dtype, []<typename T>(T) { return &merge_kernel<T>; });
  launch({.entry = reinterpret_cast<const void*>(kernel),
          .blocks = static_cast<int>(problem.query_rows()),
          .threads = problem.head_dim,
          .dependent = early},
         &out, stream);
}

}  // namespace attnbench::kernels
