// Batched GEMMs on cuBLAS, always accumulated in fp32.
#pragma once

#include <cublas_v2.h>

#include <vector>

#include "cuda/gemm_plan.hpp"
#include "cuda/runtime.hpp"
#include "problem/dtype.hpp"

namespace attnbench::cuda {

// Throws UnsupportedError if cuBLAS has no kernel for the call on this card, and std::runtime_error for any
// other failure.
void check_blas(cublasStatus_t status, std::string_view action);

// A cuBLAS handle on one stream, with a fixed workspace so that no call allocates.
class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what cuBLAS recommends for Hopper and newer

  explicit Blas(cudaStream_t stream);

  cublasHandle_t handle() const { return handle_.get(); }
  cudaStream_t stream() const { return stream_; }
  void* workspace() const { return workspace_.get(); }

 private:
  cudaStream_t stream_;
  DeviceMemory workspace_;
  Owned<cublasHandle_t, cublasDestroy> handle_;
};

// A product whose pointer arrays are on the device, ready to enqueue.
class Gemm {
 public:
  Gemm(const Blas& blas, const Product& product, Dtype dtype);

  // Throws UnsupportedError if cuBLAS has no kernel for it on this card.
  void launch() const;
  size_t pointer_bytes() const { return pointers_.bytes(); }

 private:
  cublasStatus_t launch(const GemmCall& call) const;

  cublasHandle_t handle_;
  Dtype dtype_;
  std::vector<GemmCall> calls_;
  Staging pointers_;
  void* const* device_pointers_ = nullptr;
};

}  // namespace attnbench::cuda
