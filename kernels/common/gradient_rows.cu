// The passes over rows that come before and after the backward kernels, in every family.
#include "common/store_rows.cuh"
#include "geometry/fragment.hpp"
#include "plan/backward.hpp"
#include "ptx/sync.cuh"

namespace attnbench::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kRowLanes = 8;

// A CTA's rows must divide a head's.
constexpr __host__ __device__ int prepared_rows(int lanes) {
  return smaller(kThreads / lanes, kTokenPadding);
}

// P is recomputed from an fp32 log-sum-exp, so it is off by about 2^-23 of that. From here on this passes
// 16-bit rounding, and the row's gradients are NaN rather than finite and wrong.
constexpr float kLargestLse = 0x1p16F;

// A CTA's rows. Neighbouring CTAs take the same tokens of neighbouring heads, which in the usual layout are
// neighbours in memory.
struct CtaRows {
  int batch;
  int head;
  int head_index;
  int first_token;

  __device__ CtaRows(unsigned cta, int heads, int padded_tokens, int cta_rows) {
    const int ctas_a_head = padded_tokens / cta_rows;
    head = cta % heads;
    first_token = cta / heads % ctas_a_head * cta_rows;
    batch = cta / heads / ctas_a_head;
    head_index = batch * heads + head;
  }
};

struct PrepareParams {
  TensorView o;
  attnbench_tensor d_o;
  const float* lse;
  const float* d_lse;  // these two may be null
  const float* sinks;
  RowStatistics statistics;
  float keep_probability;
  float4* zeroed;
  int64_t zeroed_vectors;
  int64_t vectors_a_cta;
};

// By kRowLanes lanes together.
template <typename T>
__device__ __forceinline__ float sum_d_o_times_o(const PrepareParams& params, const CtaRows& rows,
                                                 int token) {
  const bool exists = token < params.o.tokens;
  const auto* o =
      reinterpret_cast<const Vector<T>*>(row_of<T>(params.o.tensor, rows.batch, rows.head, token));
  const auto* d_o = reinterpret_cast<const Vector<T>*>(row_of<T>(params.d_o, rows.batch, rows.head, token));
  const int vectors = exists ? static_cast<int>(params.o.head_dim) / Vector<T>::kSize : 0;
  float delta = 0.F;
#pragma unroll 2
  for (int v = threadIdx.x % kRowLanes; v < vectors; v += kRowLanes) {
    const Vector<T> a = o[v];
    const Vector<T> b = d_o[v];
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) {
      // dP - delta only cancels if both see the same dO.
      const float gradient = static_cast<float>(b.element[i]);
      const bool rounds = sizeof(T) == 4 && params.o.dtype == Dtype::kTf32;
      delta +=
          static_cast<float>(a.element[i]) * (rounds ? truncate_to_tf32(nudge_for_tf32(gradient)) : gradient);
    }
  }
  return sum_across<kRowLanes>(delta);
}

// With one lane a row, O and dO are left to a later kernel, and T does not matter.
template <typename T, int kLanes>
__device__ __forceinline__ void prepare_row(const PrepareParams& params, const CtaRows& rows) {
  const int token = rows.first_token + threadIdx.x / kLanes;
  const float lse =
      token < params.o.tokens ? params.lse[rows.head_index * params.o.tokens + token] : -kInfinity;
  float delta = kLanes > 1 ? sum_d_o_times_o<T>(params, rows, token) : 0.F;
  if (threadIdx.x % kLanes != 0) return;
  // A sink may be switched off by a huge negative logit, which is then the log-sum-exp of a row without keys.
  const bool idle_sink =
      lse <= -kLargestLse && params.sinks != nullptr && lse <= params.sinks[rows.head] * (1 - 0x1p-20F);
  const bool has_keys = lse != -kInfinity && !idle_sink;
  if (has_keys && params.d_lse != nullptr) delta -= params.d_lse[rows.head_index * params.o.tokens + token];
  const int64_t row = params.statistics.row(rows.head_index, token);
  const float lse_log2 = fabsf(lse) < kLargestLse ? lse * kLog2E : __builtin_nanf("");
  params.statistics.delta[row] = delta * params.keep_probability;
  params.statistics.lse_log2[row] = has_keys ? lse_log2 : kInfinity;
}

template <typename T, int kLanes>
__global__ void __launch_bounds__(kThreads) prepare_kernel(const __grid_constant__ PrepareParams params) {
  ptx::launch_dependents();
  const CtaRows rows(blockIdx.x, params.o.heads, params.statistics.padded_seq, prepared_rows(kLanes));
  if (rows.batch < params.o.batch) prepare_row<T, kLanes>(params, rows);

  const int64_t first = blockIdx.x * params.vectors_a_cta;
  const int count = clamped<int64_t>(params.zeroed_vectors - first, 0, params.vectors_a_cta);
  for (int i = threadIdx.x; i < count; i += prepared_rows(kLanes) * kLanes) params.zeroed[first + i] = {};
  // The next kernel takes this one's end for the end of the one before.
  if (blockIdx.x == 0) ptx::wait_for_prerequisite();
}

struct FinishParams {
  SumsToFinish job[3];
  unsigned first_cta[3];
};

// A warp takes one piece.
template <typename T, int kRun, bool kInterleaved = false>
__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ FinishParams params) {
  static_assert(kThreads / kWarpThreads * kWarpRows == kTokenPadding);
  const int which = (blockIdx.x >= params.first_cta[1] ? 1 : 0) + (blockIdx.x >= params.first_cta[2] ? 1 : 0);
  const auto& [gradient, sums, copies, factor, upkeep] = params.job[which];
  const unsigned cta = blockIdx.x - params.first_cta[which];
  const int across = cta % sums.pieces_across;
  const CtaRows rows(cta / sums.pieces_across, gradient.heads, sums.padded_tokens, kTokenPadding);
  const int lane = threadIdx.x % kWarpThreads;
  const int first_token = rows.first_token + threadIdx.x / kWarpThreads * kWarpRows;
  const float* piece = sums.data + sums.piece(rows.head_index, first_token, across);
  ptx::wait_for_prerequisite();
  const int chunk = rows.head_index * upkeep.head_chunks.value() + rows.first_token / kTokenPadding;
  if (first_token >= gradient.tokens || upkeep.has_finished(chunk, threadIdx.x / kWarpThreads)) return;

  float values[kPieceColumns / 2] = {};
#pragma unroll 1
  for (int copy = 0; copy < copies; ++copy, piece += sums.copy_floats) {
#pragma unroll
    for (int i = 0; i < kPieceColumns / 2; i += kRun) {
      const auto run = *reinterpret_cast<const Vector<float, kRun>*>(piece + piece_offset(lane, i, kRun));
#pragma unroll
      for (int j = 0; j < kRun; ++j) values[i + j] += run.element[j] * factor;
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = first_token + fragment_row(lane, half);
    store_product<kInterleaved>(
        values, half, row_of<T>(gradient.tensor, rows.batch, rows.head, token) + across * kPieceColumns,
        token < gradient.tokens ? gradient.head_dim - across * kPieceColumns : 0, lane);
  }
}

constexpr int kSinkThreads = 1024;

struct SinkParams {
  RowStatistics statistics;
  const float* sinks;
  float* d_sinks;
  int64_t rows_a_head;  // in the whole batch, with the padding
  float dropout_scale;
};

// A CTA takes one head. A sink is a key whose dP is zero.
__global__ void __launch_bounds__(kSinkThreads)
    sink_gradient_kernel(const __grid_constant__ SinkParams params) {
  __shared__ float warp_sums[kSinkThreads / kWarpThreads];
  const RowStatistics& statistics = params.statistics;
  const float sink_log2 = params.sinks[blockIdx.x] * kLog2E;
  float sum = 0.F;
#pragma unroll 4
  for (int64_t i = 4 * threadIdx.x; i < params.rows_a_head; i += 4 * kSinkThreads) {
    const int64_t batch = i / statistics.padded_seq;
    const int64_t row = i + (batch * (gridDim.x - 1) + blockIdx.x) * statistics.padded_seq;
    const auto lse_log2 = *reinterpret_cast<const Vector<float>*>(statistics.lse_log2 + row);
    const auto delta = *reinterpret_cast<const Vector<float>*>(statistics.delta + row);
#pragma unroll
    for (int j = 0; j < 4; ++j) sum -= ptx::exp2(sink_log2 - lse_log2.element[j]) * delta.element[j];
  }
  sum = sum_across<kWarpThreads>(sum);
  if (threadIdx.x % kWarpThreads == 0) warp_sums[threadIdx.x / kWarpThreads] = sum;
  __syncthreads();
  if (threadIdx.x >= kWarpThreads) return;
  sum = sum_across<kWarpThreads>(warp_sums[threadIdx.x]);
  if (threadIdx.x == 0) params.d_sinks[blockIdx.x] = sum * params.dropout_scale;
}

int checked_ctas(int64_t ctas) {
  if (ctas > INT32_MAX) throw Unsupported("batch x heads is too large for the backward pass");
  return static_cast<int>(ctas);
}

}  // namespace

void prepare_rows(const Problem& problem, const RowStatistics& statistics, bool late_deltas,
                  std::byte* zeroed, size_t zeroed_bytes, bool early, cudaStream_t stream) {
  constexpr int64_t kMostVectorsACta = 16 * kThreads;
  const int64_t vectors = zeroed_bytes / sizeof(float4);
  const int lanes = late_deltas ? 1 : kRowLanes;
  const int64_t ctas = larger(problem.batch * problem.heads * (statistics.padded_seq / prepared_rows(lanes)),
                              ceil_div(vectors, kMostVectorsACta));
  const PrepareParams params{problem.o,
                             problem.d_o.tensor,
                             problem.lse,
                             problem.d_lse,
                             static_cast<const float*>(problem.sink_logits.tensor.data),
                             statistics,
                             1 / pattern_of(problem).dropout.scale<float>(),
                             reinterpret_cast<float4*>(zeroed),
                             vectors,
                             round_up<int64_t>(ceil_div(vectors, ctas), kWarpThreads)};
  const auto kernel =
      late_deltas
          ? &prepare_kernel<float, 1>
          : with_storage_type(problem.dtype, []<typename T>(T) { return &prepare_kernel<T, kRowLanes>; });
  launch({reinterpret_cast<const void*>(kernel), checked_ctas(ctas), prepared_rows(lanes) * lanes, 0, early},
         &params, stream);
}

void sum_sink_gradients(const Problem& problem, const RowStatistics& statistics, cudaStream_t stream) {
  const SinkParams params{statistics, static_cast<const float*>(problem.sink_logits.tensor.data),
                          static_cast<float*>(problem.d_sinks.tensor.data),
                          problem.batch * statistics.padded_seq, pattern_of(problem).dropout.scale<float>()};
  launch({reinterpret_cast<const void*>(sink_gradient_kernel), static_cast<int>(problem.heads), kSinkThreads},
         &params, stream);
}

void finish_sums(const std::vector<SumsToFinish>& jobs, bool hopper, cudaStream_t stream) {
  FinishParams params{};
  int ctas = 0;
  for (size_t i = 0; i < std::size(params.job); ++i) {
    params.first_cta[i] = ctas;
    if (i >= jobs.size()) continue;
    const SumsToFinish& job = params.job[i] = jobs[i];
    ctas = checked_ctas(ctas + job.gradient.batch * job.gradient.heads *
                                   (job.sums.padded_tokens / kTokenPadding) * job.sums.pieces_across);
  }
  const Dtype dtype = jobs.front().gradient.dtype;
  const auto kernel = with_storage_type(dtype, [=]<typename T>(T) {
    if constexpr (sizeof(T) == 4) {
      return dtype == Dtype::kTf32 ? &finish_kernel<T, 1, true> : &finish_kernel<T, 1>;
    } else {
      return hopper ? &finish_kernel<T, 4> : &finish_kernel<T, 1>;
    }
  });
  launch({reinterpret_cast<const void*>(kernel), ctas, kThreads, 0, hopper}, &params, stream);
}

}  // namespace attnbench::kernels
