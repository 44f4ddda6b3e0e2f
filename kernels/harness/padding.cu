#include "harness/naive.hpp"

#include "common/grid_loop.cuh"
#include "harness/elements.cuh"

namespace attnbench::kernels {
namespace {

// Calls visit(row, unit) for each kCount elements of a padded tensor. Heads vary faster than tokens, as they
// usually do in the other tensor.
template <int kCount, typename Visit>
__device__ void for_each_unit(const TensorView& padded, Visit visit) {
  const int64_t units = padded.head_dim / kCount;
  for (int64_t i = grid_thread(); i < row_count(padded) * units; i += grid_threads()) {
    const int64_t row = i / units;
    visit(RowId{row / padded.heads / padded.tokens, row % padded.heads, row / padded.heads % padded.tokens},
          i % units);
  }
}

template <typename T, int kCount>
__device__ Vector<T, kCount>& unit_of(const TensorView& view, const RowId& row, int64_t unit) {
  return reinterpret_cast<Vector<T, kCount>*>(row_of<T>(view.tensor, row.batch, row.head, row.token))[unit];
}

template <typename From, typename To, int kCount>
__global__ void gather_kernel(StoredRows source, TensorView padded) {
  for_each_unit<kCount>(padded, [&](const RowId& row, int64_t unit) {
    Vector<To, kCount> values{};
    if (row.token < source.length(row.batch)) {
      const Vector<From, kCount> stored = unit_of<From, kCount>(source.view, source.place(row), unit);
      if constexpr (std::is_same_v<From, To>) {
        values = stored;
      } else {
        const float scale = source.scale(row);
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          values.element[i] = To(scale * static_cast<float>(stored.element[i]));
      }
    }
    unit_of<To, kCount>(padded, row, unit) = values;
  });
}

template <typename T, int kCount>
__global__ void unpad_kernel(StoredRows packed, TensorView padded) {
  for_each_unit<kCount>(padded, [&](const RowId& row, int64_t unit) {
    if (row.token < packed.length(row.batch))
      unit_of<T, kCount>(packed.view, packed.place(row), unit) = unit_of<T, kCount>(padded, row, unit);
  });
}

bool has_whole_vectors(const TensorView& view, int64_t size) {
  const attnbench_tensor& tensor = view.tensor;
  return reinterpret_cast<uintptr_t>(tensor.data) % sizeof(uint4) == 0 &&
         (view.head_dim | tensor.batch_stride | tensor.head_stride | tensor.token_stride) % size == 0;
}

using Kernel = void (*)(StoredRows, TensorView);

// `wide` moves `size` elements a thread, and `narrow` one.
void launch(Kernel wide, Kernel narrow, int64_t size, const StoredRows& rows, const TensorView& padded,
            cudaStream_t stream) {
  const Kernel kernel = has_whole_vectors(rows.view, size) && has_whole_vectors(padded, size) ? wide : narrow;
  kernel<<<loop_blocks(row_count(padded) * padded.head_dim / size), kLoopThreads, 0, stream>>>(rows, padded);
}

template <typename From, typename To>
void launch_gather(const StoredRows& source, const TensorView& padded, cudaStream_t stream) {
  constexpr int kSize = Vector<To>::kSize;
  launch(gather_kernel<From, To, kSize>, gather_kernel<From, To, 1>, kSize, source, padded, stream);
}

}  // namespace

cudaError_t gather_sequences(const StoredRows& source, const TensorView& padded, cudaStream_t stream) {
  if (source.view.dtype == Dtype::kE4m3) {
    with_widened_type(padded.dtype, [&]<typename T>(T) { launch_gather<E4m3, T>(source, padded, stream); });
  } else {
    with_storage_type(padded.dtype, [&]<typename T>(T) { launch_gather<T, T>(source, padded, stream); });
  }
  return cudaGetLastError();
}

cudaError_t unpad_sequences(const TensorView& packed, const TensorView& padded, const int32_t* starts,
                            cudaStream_t stream) {
  const StoredRows rows{.view = packed, .starts = starts, .sequences = padded.batch / packed.batch};
  with_storage_type(padded.dtype, [&]<typename T>(T) {
    constexpr int kSize = Vector<T>::kSize;
    launch(unpad_kernel<T, kSize>, unpad_kernel<T, 1>, kSize, rows, padded, stream);
  });
  return cudaGetLastError();
}

}  // namespace attnbench::kernels
