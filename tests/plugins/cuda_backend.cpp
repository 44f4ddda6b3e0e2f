#include <cuda_runtime_api.h>

#include "cuda/fused.hpp"
#include "plugins/backend.hpp"
#include "support/gate.hpp"
#include "support/tensor_ops.hpp"

namespace attnbench::test {
namespace {

void require(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Never freed: the process does not outlive a fault or a hang.
template <typename Value>
Value* allocate() {
  void* data = nullptr;
  require(cudaMalloc(&data, sizeof(Value)));
  return static_cast<Value*>(data);
}

cudaStream_t side_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(void* stream) : stream_(static_cast<cudaStream_t>(stream)) {}

  std::unique_ptr<Implementation> attention(bool on_side_stream) override {
    return cuda::make_fused("fused", on_side_stream ? side_stream() : stream_);
  }
  void fill(void* data, uint8_t value, size_t bytes) override {
    require(cudaMemsetAsync(data, value, bytes, stream_));
  }
  void fault() override {
    require(kernels::checksum(nullptr, 4096, allocate<uint64_t>(), stream_));  // reads address zero
  }
  void hang() override {
    constexpr uint64_t kTimeoutNs = 20'000'000'000;
    auto* flags = allocate<kernels::GateFlags>();
    fill(flags, 0, sizeof(*flags));
    require(kernels::hold_stream(flags, 1, kTimeoutNs, stream_));
  }
  void fail_launch() override { require(kernels::launch_empty(65536, stream_)); }
  void wait() override { require(cudaStreamSynchronize(stream_)); }

 private:
  cudaStream_t stream_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(void* stream) {
  return std::make_unique<CudaBackend>(stream);
}

}  // namespace attnbench::test
