// A GEMM on the FP8 tensor cores, which only cuBLASLt offers.
#pragma once

#include <cublasLt.h>

#include <cstdint>

#include "cuda/blas.hpp"

namespace attnbench::cuda {

// The product of two square matrices in e4m3, the second transposed, as a third in bf16.
class Fp8Gemm {
 public:
  // The three lie one after another in `memory`. Throws UnsupportedError if the card has no such kernel.
  Fp8Gemm(const Blas& blas, void* memory, int64_t size);

  void launch() const;

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  static Layout square_layout(Dtype dtype, int64_t size);
  // A cuBLAS handle holds one for cuBLASLt, and stands for it.
  cublasLtHandle_t handle() const { return reinterpret_cast<cublasLtHandle_t>(blas_.handle()); }

  const Blas& blas_;
  std::byte* memory_;
  int64_t operand_bytes_;
  Layout operands_;
  Layout result_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace attnbench::cuda
