#include "naive/softmax.hpp"

#include "common/element.cuh"
#include "common/grid_loop.cuh"
#include "geometry/band.hpp"
#include "ptx/math.cuh"

namespace attnbench::kernels {
namespace {

// Vectors of a row that a thread keeps in registers, so that memory is read once. The rest of a longer row
// is read again, from L2.
constexpr int kHeld = 4;

// kSize threads share a row: part of a warp, a warp, or a whole block.
template <int kSize>
struct Team {
  static constexpr int kBlockThreads = kSize > kWarpThreads ? kSize : kLoopThreads;
  static constexpr int kRows = kBlockThreads / kSize;

  template <bool kMax>
  static __device__ float reduce(float value) {
    constexpr int kLanes = smaller(kSize, kWarpThreads);
    value = kMax ? max_across<kLanes>(value) : sum_across<kLanes>(value);
    if constexpr (kSize > kWarpThreads) {
      constexpr int kWarps = kSize / kWarpThreads;
      __shared__ float by_warp[kWarps];
      if (threadIdx.x % kWarpThreads == 0) by_warp[threadIdx.x / kWarpThreads] = value;
      __syncthreads();
      value = by_warp[threadIdx.x % kWarps];
      value = kMax ? max_across<kWarps>(value) : sum_across<kWarps>(value);
    }
    return value;
  }
};

// One thread's share of a row.
template <typename T, int kTeam>
struct RowShare {
  static constexpr int kSize = Vector<T>::kSize;
  static constexpr int kStep = kTeam * kSize;
  using Floats = Vector<float, kSize>;

  int64_t offset;
  int length;  // with the padding; 0 past the last row
  Range seen;

  __device__ RowShare(const ScoreShape& shape, const Band& band, int64_t first_row) {
    const int64_t row = first_row + int64_t{blockIdx.x} * Team<kTeam>::kRows + threadIdx.x / kTeam;
    const bool exists = row < shape.matrices * shape.seq;
    offset = row * shape.row_stride;
    length = exists ? static_cast<int>(shape.row_stride) : 0;
    seen = exists ? band.seen_by(static_cast<int>(row % shape.seq)) : Range{0, 0};
  }

  static __device__ int column(int turn) { return threadIdx.x % kTeam * kSize + turn * kStep; }

  __device__ bool touches(int first) const { return first < seen.end && first + kSize > seen.begin; }

  __device__ Vector<T> fetch(const T* data, int first) const {
    return touches(first) ? *reinterpret_cast<const Vector<T>*>(data + offset + first) : Vector<T>{};
  }

  __device__ Floats widen(const Vector<T>& stored, int first, float hidden) const {
    Floats values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) values.element[i] = static_cast<float>(stored.element[i]);
    if (first < seen.begin || first + kSize > seen.end) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) values.element[i] = seen.holds(first + i) ? values.element[i] : hidden;
    }
    return values;
  }

  __device__ Floats load(const T* data, int first, float hidden) const { return widen(fetch(data, first), first, hidden); }

  template <typename Value>
  __device__ void store(T* data, int first, Value value) const {
    if (first >= length) return;
    Vector<T> stored;
#pragma unroll
    for (int i = 0; i < kSize; ++i) stored.element[i] = T(value(i));
    *reinterpret_cast<Vector<T>*>(data + offset + first) = stored;
  }
};

template <typename T, int kTeam>
__global__ void __launch_bounds__(Team<kTeam>::kBlockThreads)
    softmax_kernel(ScoreShape shape, Band band, int64_t first_row, T* scores) {
  using Share = RowShare<T, kTeam>;
  const Share row(shape, band, first_row);
  Vector<T> stored[kHeld];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) stored[turn] = row.fetch(scores, row.column(turn));

  typename Share::Floats held[kHeld];
  float top = -kInfinity;
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    held[turn] = row.widen(stored[turn], row.column(turn), -kInfinity);
    for (const float score : held[turn].element) top = fmaxf(top, score);
  }
  for (int first = row.column(kHeld); first < row.seen.end; first += Share::kStep) {
    for (const float score : row.load(scores, first, -kInfinity).element) top = fmaxf(top, score);
  }
  top = Team<kTeam>::template reduce<true>(top);
  if (row.seen.empty()) top = 0.F;
  const auto weight = [top](float score) { return ptx::exp2((score - top) * kLog2E); };

  float sum = 0.F;
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    if (row.column(turn) >= row.length) break;
    for (float& score : held[turn].element) sum += score = weight(score);
  }
  for (int first = row.column(kHeld); first < row.seen.end; first += Share::kStep) {
    for (const float score : row.load(scores, first, -kInfinity).element) sum += weight(score);
  }
  sum = Team<kTeam>::template reduce<false>(sum);
  const float factor = row.seen.empty() ? 0.F : 1.F / sum;

#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    row.store(scores, row.column(turn), [&](int i) { return held[turn].element[i] * factor; });
  }
  for (int first = row.column(kHeld); first < row.length; first += Share::kStep) {
    const auto again = row.load(scores, first, -kInfinity);
    row.store(scores, first, [&](int i) { return weight(again.element[i]) * factor; });
  }
}

template <typename T, int kTeam>
__global__ void __launch_bounds__(Team<kTeam>::kBlockThreads)
    gradient_kernel(ScoreShape shape, Band band, int64_t first_row, const T* probabilities, T* gradient) {
  using Share = RowShare<T, kTeam>;
  const Share row(shape, band, first_row);
  Vector<T> held[kHeld][2];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    held[turn][0] = row.fetch(probabilities, row.column(turn));
    held[turn][1] = row.fetch(gradient, row.column(turn));
  }
  const auto for_each_vector = [&](auto visit) {
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      const int first = row.column(turn);
      if (first < row.length) visit(first, row.widen(held[turn][0], first, 0.F), row.widen(held[turn][1], first, 0.F));
    }
    for (int first = row.column(kHeld); first < row.length; first += Share::kStep) {
      visit(first, row.load(probabilities, first, 0.F), row.load(gradient, first, 0.F));
    }
  };

  float mean = 0.F;
  for_each_vector([&](int, const auto& p, const auto& dp) {
#pragma unroll
    for (int i = 0; i < Share::kSize; ++i) mean += p.element[i] * dp.element[i];
  });
  mean = Team<kTeam>::template reduce<false>(mean);
  for_each_vector([&](int first, const auto& p, const auto& dp) {
    row.store(gradient, first, [&](int i) { return p.element[i] * (dp.element[i] - mean); });
  });
}

// Calls launch(element, team size, blocks, threads, band, first row) with the smallest team that holds a row.
template <typename Launch>
cudaError_t launch_over_rows(const ScoreShape& shape, Launch launch) {
  if (shape.seq > kMaxLength || shape.seq_kv > kMaxLength) return cudaErrorInvalidValue;
  const Band band = make_band(shape.seq, shape.seq_kv, shape.causal, shape.diagonal, shape.window);
  with_storage_type(shape.dtype, [&]<typename T>(T element) {
    const auto launch_with = [&]<int kTeam>(std::integral_constant<int, kTeam> team) {
      constexpr int64_t kRowsAGrid = int64_t{1} << 30;
      const int64_t rows = shape.matrices * shape.seq;
      for (int64_t first = 0; first < rows; first += kRowsAGrid) {
        const int64_t blocks = ceil_div<int64_t>(smaller(rows - first, kRowsAGrid), Team<kTeam>::kRows);
        launch(element, team, static_cast<int>(blocks), Team<kTeam>::kBlockThreads, band, first);
      }
    };
    const int64_t threads = ceil_div<int64_t>(shape.row_stride, kHeld * Vector<T>::kSize);
    if (threads <= 8) return launch_with(std::integral_constant<int, 8>{});
    if (threads <= 32) return launch_with(std::integral_constant<int, 32>{});
    if (threads <= 64) return launch_with(std::integral_constant<int, 64>{});
    if (threads <= 128) return launch_with(std::integral_constant<int, 128>{});
    if (threads <= 256) return launch_with(std::integral_constant<int, 256>{});
    return launch_with(std::integral_constant<int, 512>{});
  });
  return cudaGetLastError();
}

template <typename T>
__global__ void sum_groups_kernel(const T* per_head, attnbench_tensor out, int64_t batch, int64_t kv_heads,
                                  int64_t group, int64_t tokens, int64_t head_dim) {
  const int64_t head_size = tokens * head_dim;
  for (int64_t i = grid_thread(); i < batch * kv_heads * head_size; i += grid_threads()) {
    const int64_t head_index = i / head_size;
    const int64_t within = i % head_size;
    float sum = 0.F;
    for (int64_t member = 0; member < group; ++member) {
      sum += static_cast<float>(per_head[(head_index * group + member) * head_size + within]);
    }
    row_of<T>(out, head_index / kv_heads, head_index % kv_heads, within / head_dim)[within % head_dim] = T(sum);
  }
}

}  // namespace

cudaError_t masked_softmax(const ScoreShape& shape, void* scores, cudaStream_t stream) {
  return launch_over_rows(shape, [&]<typename T>(T, auto team, int blocks, int threads, Band band, int64_t first) {
    softmax_kernel<T, decltype(team)::value><<<blocks, threads, 0, stream>>>(shape, band, first, static_cast<T*>(scores));
  });
}

cudaError_t softmax_gradient(const ScoreShape& shape, const void* probabilities, void* gradient,
                             cudaStream_t stream) {
  return launch_over_rows(shape, [&]<typename T>(T, auto team, int blocks, int threads, Band band, int64_t first) {
    gradient_kernel<T, decltype(team)::value><<<blocks, threads, 0, stream>>>(
        shape, band, first, static_cast<const T*>(probabilities), static_cast<T*>(gradient));
  });
}

cudaError_t sum_head_groups(attnbench_dtype dtype, const void* per_head, const attnbench_tensor& out,
                            int64_t batch, int64_t kv_heads, int64_t group, int64_t tokens, int64_t head_dim,
                            cudaStream_t stream) {
  with_storage_type(dtype, [&]<typename T>(T) {
    sum_groups_kernel<<<loop_blocks(batch * kv_heads * tokens * head_dim), kLoopThreads, 0, stream>>>(
        static_cast<const T*>(per_head), out, batch, kv_heads, group, tokens, head_dim);
  });
  return cudaGetLastError();
}

}  // namespace attnbench::kernels
