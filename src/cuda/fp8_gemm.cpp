#include "cuda/fp8_gemm.hpp"

namespace attnbench::cuda {

static_assert(info_of(Dtype::kE4m3).codes.cuda == CUDA_R_8F_E4M3);

Fp8Gemm::Layout Fp8Gemm::square_layout(Dtype dtype, int64_t size) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, static_cast<cudaDataType>(info_of(dtype).codes.cuda), size,
                                        size, size),
             "describing a matrix");
  return Layout(layout);
}

Fp8Gemm::Fp8Gemm(const Blas& blas, void* memory, int64_t size)
    : blas_(blas),
      memory_(static_cast<std::byte*>(memory)),
      operand_bytes_(size * size),
      operands_(square_layout(Dtype::kE4m3, size)),
      result_(square_layout(Dtype::kBf16, size)) {
  cublasLtMatmulDesc_t product = nullptr;
  check_blas(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a GEMM");
  product_.reset(product);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulDescSetAttribute(product, attribute, &value, sizeof(value)),
               "describing a GEMM");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  // The sums stay in the tensor cores' short accumulator, which is the most that a kernel can reach.
  set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});

  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "describing a GEMM");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owned_preference(preference);
  check_blas(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &Blas::kWorkspaceBytes, sizeof(Blas::kWorkspaceBytes)),
             "describing a GEMM");
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle(), product, operands_.get(), operands_.get(), result_.get(),
                                     result_.get(), preference, 1, &choice_, &found);
  check_blas(status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status,
             "choosing an FP8 GEMM");
}

void Fp8Gemm::launch() const {
  const float alpha = 1;
  const float beta = 0;
  std::byte* result = memory_ + 2 * operand_bytes_;
  check_blas(
      cublasLtMatmul(handle(), product_.get(), &alpha, memory_, operands_.get(), memory_ + operand_bytes_,
                     operands_.get(), &beta, result, result_.get(), result, result_.get(), &choice_.algo,
                     blas_.workspace(), Blas::kWorkspaceBytes, blas_.stream()),
      "cuBLASLt GEMM");
}

}  // namespace attnbench::cuda
