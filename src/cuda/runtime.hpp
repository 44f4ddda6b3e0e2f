// Error checks and owning handles for the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>

namespace attnbench::cuda {

// Throws "<action>: <CUDA's description>" unless `status` is success.
void check(cudaError_t status, std::string_view action);

// Throws InputError with what is missing unless GPU `index` exists. Starts no context.
void require_gpu(int index);

// Makes GPU `index` current and starts its context. Throws as require_gpu does.
cudaDeviceProp select_gpu(int index);

// Waits for every stream, and throws a device fault or a failed launch.
void synchronize_gpu();

// Destroying a handle fails only once the context is lost, which the call that lost it has reported.
template <auto kDestroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle handle) const {
    kDestroy(handle);
  }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<void*, cudaFree>;

// The stream does not wait for the default stream, so stray work there is never timed by accident.
Stream make_stream();
Event make_event();
// Throws OutOfMemoryError, and leaves no error pending.
DeviceMemory allocate_device(size_t bytes);

}  // namespace attnbench::cuda
