#include "cuda/blas.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "bench/device.hpp"
#include "problem/problem.hpp"

namespace attnbench::cuda {
namespace {

static_assert(info_of(Dtype::kF16).codes.cuda == CUDA_R_16F &&
              info_of(Dtype::kBf16).codes.cuda == CUDA_R_16BF &&
              info_of(Dtype::kF32).codes.cuda == CUDA_R_32F);
static_assert(info_of(Dtype::kF32).codes.cublas_compute == CUBLAS_COMPUTE_32F &&
              info_of(Dtype::kTf32).codes.cublas_compute == CUBLAS_COMPUTE_32F_FAST_TF32);

cublasOperation_t operation(const GemmOperand& operand) {
  return operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = fmt::format("{}: {}", action, cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH)
    throw UnsupportedError(message);
  throw std::runtime_error(message);
}

Blas::Blas(cudaStream_t stream) : stream_(stream), workspace_(allocate_device(kWorkspaceBytes)) {
  cublasHandle_t created = nullptr;
  check_blas(cublasCreate(&created), "starting cuBLAS");
  handle_.reset(created);
  // In this order: setting the stream drops the workspace.
  check_blas(cublasSetStream(created, stream), "setting cuBLAS's stream");
  check_blas(cublasSetWorkspace(created, workspace_.get(), kWorkspaceBytes), "setting cuBLAS's workspace");
  // By default a split along k may add its parts in the output's 16-bit type.
  check_blas(cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
             "setting cuBLAS's math mode");
}

Gemm::Gemm(const Blas& blas, const Product& product, Dtype dtype)
    : handle_(blas.handle()),
      dtype_(dtype),
      calls_(plan_gemms(product, element_bytes(dtype))),
      pointers_(blas.stream()) {
  const std::vector<void*>& pointers = calls_.front().pointers;
  if (!pointers.empty()) device_pointers_ = pointers_.upload<void*>(pointers);
}

void Gemm::launch() const {
  for (const GemmCall& call : calls_) check_blas(launch(call), "cuBLAS GEMM");
}

cublasStatus_t Gemm::launch(const GemmCall& call) const {
  const float beta = 0;
  const auto type = static_cast<cudaDataType>(info_of(dtype_).codes.cuda);
  const auto compute = static_cast<cublasComputeType_t>(info_of(dtype_).codes.cublas_compute);
  if (device_pointers_ == nullptr) {
    return cublasGemmStridedBatchedEx_64(handle_, operation(call.a), operation(call.b), call.m, call.n,
                                         call.k, &call.alpha, call.a.data, type, call.a.leading,
                                         call.a.stride,                                            //
                                         call.b.data, type, call.b.leading, call.b.stride, &beta,  //
                                         call.c.data, type, call.c.leading, call.c.stride,         //
                                         call.count, compute, CUBLAS_GEMM_DEFAULT);
  }
  return cublasGemmBatchedEx_64(handle_, operation(call.a), operation(call.b), call.m, call.n, call.k,
                                &call.alpha, device_pointers_, type, call.a.leading,         //
                                device_pointers_ + call.count, type, call.b.leading, &beta,  //
                                device_pointers_ + 2 * call.count, type, call.c.leading,     //
                                call.count, compute, CUBLAS_GEMM_DEFAULT);
}

}  // namespace attnbench::cuda
