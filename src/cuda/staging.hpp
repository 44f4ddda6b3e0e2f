#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cuda/runtime.hpp"

namespace attnbench::cuda {

// Waits for the stream, then for the copy.
inline void copy_to_host(void* host, const void* data, size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, stream), "copying from the GPU");
  check(cudaStreamSynchronize(stream), "device fault");
}

// A device array for small arguments and results. It only grows, because cudaFree is slow.
class Staging {
 public:
  explicit Staging(cudaStream_t stream) : stream_(stream) {}

  // The previous contents are lost.
  template <typename T>
  T* reserve(size_t count) {
    if (count * sizeof(T) > bytes_) {
      memory_ = allocate_device(count * sizeof(T));
      bytes_ = count * sizeof(T);
    }
    return static_cast<T*>(memory_.get());
  }

  // `values` is pageable memory, which CUDA has finished reading on return.
  template <typename T>
  T* upload(std::span<const T> values) {
    T* data = reserve<T>(values.size());
    check(cudaMemcpyAsync(data, values.data(), values.size_bytes(), cudaMemcpyHostToDevice, stream_),
          "copying to the GPU");
    return data;
  }

  template <typename T>
  std::vector<T> download(size_t count) const {
    std::vector<T> values(count);
    copy_to_host(values.data(), memory_.get(), count * sizeof(T), stream_);
    return values;
  }

  size_t bytes() const { return bytes_; }

 private:
  cudaStream_t stream_;
  DeviceMemory memory_;
  size_t bytes_ = 0;
};

}  // namespace attnbench::cuda
