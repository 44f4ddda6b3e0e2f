#include "harness/tensor_ops.hpp"

#include <algorithm>

#include "common/grid_loop.cuh"
#include "harness/elements.cuh"

namespace attnbench::kernels {
namespace {

// SplitMix64's output function.
__host__ __device__ uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

__device__ uint64_t draw(uint64_t key, uint64_t counter) {
  return mix(key + (counter + 1) * 0x9E3779B97F4A7C15ULL);
}

// Calls visit(dense index, element) for every element. A warp takes a row at a time.
template <typename T, typename Visit>
__device__ void for_each_element(const TensorView& view, Visit visit) {
  const int64_t rows = view.batch * view.heads * view.tokens;
  for (int64_t row = grid_thread() / kWarpThreads; row < rows; row += grid_threads() / kWarpThreads) {
    const int64_t head_index = row / view.tokens;
    T* data = row_of<T>(view.tensor, head_index / view.heads, head_index % view.heads, row % view.tokens);
    for (int64_t column = threadIdx.x % kWarpThreads; column < view.head_dim; column += kWarpThreads) {
      visit(row * view.head_dim + column, data[column]);
    }
  }
}

template <typename T>
__global__ void fill_kernel(TensorView view, uint64_t key, float mean, float deviation) {
  for_each_element<T>(view, [&](int64_t index, T& element) {
    const uint64_t bits = draw(key, index);
    const float radius = sqrtf(-2.F * logf(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
    element = T(mean + deviation * radius * cospif(static_cast<float>(bits & 0xFFFFFF) * 0x1p-23F));
  });
}

template <typename T>
__global__ void non_finite_kernel(TensorView view, unsigned long long* first) {
  unsigned long long found = UINT64_MAX;
  for_each_element<T>(view, [&](int64_t index, const T& element) {
    if (!isfinite(static_cast<float>(element))) found = smaller<unsigned long long>(found, index);
  });
  if (found != UINT64_MAX) atomicMin(first, found);
}

template <typename T>
__device__ T* numbered_row(const TensorView& view, int64_t number) {
  const RowId row = row_at(view, number);
  return row_of<T>(view.tensor, row.batch, row.head, row.token);
}

template <typename T>
__global__ void channels_kernel(TensorView view, int64_t first_channel, TensorView source,
                                const int32_t* head_map) {
  for (int64_t i = grid_thread(); i < row_count(view) * source.head_dim; i += grid_threads()) {
    const RowId row = row_at(view, i / source.head_dim);
    const int64_t channel = i % source.head_dim;
    const float* from =
        row_of<float>(source.tensor, row.batch % source.batch, head_map == nullptr ? 0 : head_map[row.head],
                      row.token % source.tokens);
    row_of<T>(view.tensor, row.batch, row.head, row.token)[(first_channel + channel) % view.head_dim] =
        T(from[channel]);
  }
}

// A warp takes a row at a time.
template <typename T>
__global__ void tails_kernel(TensorView view, const int32_t* used) {
  for (int64_t row = grid_thread() / kWarpThreads; row < row_count(view);
       row += grid_threads() / kWarpThreads) {
    const RowId at = row_at(view, row);
    if (at.token < used[at.batch]) continue;
    auto* bytes = reinterpret_cast<uint8_t*>(numbered_row<T>(view, row));
    for (size_t i = threadIdx.x % kWarpThreads; i < view.head_dim * sizeof(T); i += kWarpThreads)
      bytes[i] = 0xFF;
  }
}

// A warp takes a row at a time.
template <typename T>
__global__ void farthest_kernel(TensorView view, float centre, float* values) {
  for (int64_t row = grid_thread() / kWarpThreads; row < row_count(view);
       row += grid_threads() / kWarpThreads) {
    const T* data = numbered_row<T>(view, row);
    float farthest = centre;
    const auto consider = [&](float value) {
      if (fabsf(value - centre) > fabsf(farthest - centre)) farthest = value;
    };
    for (int64_t column = threadIdx.x % kWarpThreads; column < view.head_dim; column += kWarpThreads) {
      consider(static_cast<float>(data[column]));
    }
    for (int distance = 1; distance < kWarpThreads; distance *= 2) {
      consider(__shfl_xor_sync(0xFFFFFFFFU, farthest, distance));
    }
    if (threadIdx.x % kWarpThreads == 0) values[row] = farthest;
  }
}

constexpr int64_t kTokensPerSum = 128;

ATTNBENCH_HOST_DEVICE int64_t sums_per_head(const TensorView& view) {
  return (view.tokens + kTokensPerSum - 1) / kTokensPerSum;
}

// A thread takes one channel of kTokensPerSum tokens.
template <typename T>
__global__ void products_kernel(TensorView a, TensorView b, int64_t group, double* sums) {
  const int64_t parts = sums_per_head(a);
  for (int64_t i = grid_thread(); i < a.batch * a.heads * parts * a.head_dim; i += grid_threads()) {
    const int64_t channel = i % a.head_dim;
    const int64_t first = i / a.head_dim % parts * kTokensPerSum;
    const int64_t head_index = i / a.head_dim / parts;
    const T* left = numbered_row<T>(a, head_index * a.tokens) + channel;
    const T* right = numbered_row<T>(b, head_index * a.tokens) + channel;
    double sum = 0;
    double squares = 0;
    for (int64_t token = first; token < first + kTokensPerSum && token < a.tokens; ++token) {
      const double product = static_cast<double>(static_cast<float>(left[token * a.tensor.token_stride])) *
                             static_cast<float>(right[token * b.tensor.token_stride]);
      sum += product;
      squares += product * product;
    }
    double* out = sums + 2 * (head_index / group * a.head_dim + channel);
    atomicAdd(out, sum);
    atomicAdd(out + 1, squares);
  }
}

// Reads into `values`, or writes from it if it is const.
template <typename T, typename Value>
__global__ void rows_kernel(TensorView view, const RowId* rows, int64_t count, Value* values) {
  for (int64_t i = grid_thread(); i < count * view.head_dim; i += grid_threads()) {
    const RowId row = rows[i / view.head_dim];
    T& element = row_of<T>(view.tensor, row.batch, row.head, row.token)[i % view.head_dim];
    if constexpr (std::is_const_v<Value>) {
      element = T(values[i]);
    } else {
      values[i] = static_cast<float>(element);
    }
  }
}

template <typename Value>
cudaError_t copy_rows(const TensorView& view, const RowId* rows, int64_t count, Value* values,
                      cudaStream_t stream) {
  with_element_type(view.dtype, [&]<typename T>(T) {
    rows_kernel<T>
        <<<loop_blocks(count * view.head_dim), kLoopThreads, 0, stream>>>(view, rows, count, values);
  });
  return cudaGetLastError();
}

template <typename Word>
__global__ void checksum_kernel(const Word* words, int64_t count, unsigned long long* digest) {
  unsigned long long sum = 0;
  for (int64_t i = grid_thread(); i < count; i += grid_threads()) sum += draw(words[i], i);
  sum = sum_across<kWarpThreads>(sum);
  if (threadIdx.x % kWarpThreads == 0) atomicAdd(digest, sum);
}

template <typename Word>
void add_to_digest(const void* data, size_t count, uint64_t* digest, cudaStream_t stream) {
  if (count == 0) return;
  checksum_kernel<<<loop_blocks(count), kLoopThreads, 0, stream>>>(
      static_cast<const Word*>(data), count, reinterpret_cast<unsigned long long*>(digest));
}

int row_blocks(const TensorView& view) {
  return loop_blocks(view.batch * view.heads * view.tokens * kWarpThreads);
}

}  // namespace

cudaError_t fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation,
                        cudaStream_t stream) {
  with_element_type(view.dtype, [&]<typename T>(T) {
    fill_kernel<T><<<row_blocks(view), kLoopThreads, 0, stream>>>(view, mix(seed), mean, deviation);
  });
  return cudaGetLastError();
}

cudaError_t fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                          const int32_t* head_map, cudaStream_t stream) {
  with_element_type(view.dtype, [&]<typename T>(T) {
    channels_kernel<T><<<loop_blocks(row_count(view) * source.head_dim), kLoopThreads, 0, stream>>>(
        view, first_channel, source, head_map);
  });
  return cudaGetLastError();
}

cudaError_t poison_tails(const TensorView& view, const int32_t* used, cudaStream_t stream) {
  with_element_type(view.dtype, [&]<typename T>(T) {
    tails_kernel<T><<<row_blocks(view), kLoopThreads, 0, stream>>>(view, used);
  });
  return cudaGetLastError();
}

cudaError_t gather_rows(const TensorView& view, const RowId* rows, int64_t count, float* values,
                        cudaStream_t stream) {
  return copy_rows(view, rows, count, values, stream);
}

cudaError_t scatter_rows(const TensorView& view, const RowId* rows, int64_t count, const float* values,
                         cudaStream_t stream) {
  return copy_rows(view, rows, count, values, stream);
}

cudaError_t find_non_finite(const TensorView& view, uint64_t* index, cudaStream_t stream) {
  if (const cudaError_t status = cudaMemsetAsync(index, 0xFF, sizeof(*index), stream)) return status;
  with_element_type(view.dtype, [&]<typename T>(T) {
    non_finite_kernel<T>
        <<<row_blocks(view), kLoopThreads, 0, stream>>>(view, reinterpret_cast<unsigned long long*>(index));
  });
  return cudaGetLastError();
}

cudaError_t farthest_in_rows(const TensorView& view, float centre, float* values, cudaStream_t stream) {
  with_element_type(view.dtype, [&]<typename T>(T) {
    farthest_kernel<T><<<row_blocks(view), kLoopThreads, 0, stream>>>(view, centre, values);
  });
  return cudaGetLastError();
}

cudaError_t sum_products(const TensorView& a, const TensorView& b, int64_t group, double* sums,
                         cudaStream_t stream) {
  const int64_t channels = a.batch * a.heads * a.head_dim;
  if (const cudaError_t status = cudaMemsetAsync(sums, 0, 2 * (channels / group) * sizeof(double), stream))
    return status;
  with_storage_type(a.dtype, [&]<typename T>(T) {
    products_kernel<T>
        <<<loop_blocks(channels * sums_per_head(a)), kLoopThreads, 0, stream>>>(a, b, group, sums);
  });
  return cudaGetLastError();
}

cudaError_t checksum(const void* data, size_t bytes, uint64_t* digest, cudaStream_t stream) {
  if (const cudaError_t status = cudaMemsetAsync(digest, 0, sizeof(*digest), stream)) return status;
  const size_t words =
      reinterpret_cast<uintptr_t>(data) % sizeof(uint64_t) == 0 ? bytes / sizeof(uint64_t) : 0;
  add_to_digest<uint64_t>(data, words, digest, stream);
  add_to_digest<uint8_t>(static_cast<const uint64_t*>(data) + words, bytes - words * sizeof(uint64_t), digest,
                         stream);
  return cudaGetLastError();
}

}  // namespace attnbench::kernels
