#include "plan/card.hpp"

#include <array>
#include <stdexcept>

namespace attnbench::kernels {

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string(action) + ": " + cudaGetErrorString(status));
}

Card current_card() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the CUDA device");
  const auto attribute = [device](cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, device), "querying the CUDA device");
    return value;
  };
  return {10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor),
          attribute(cudaDevAttrMultiProcessorCount), attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

void launch(const Launch& what, const void* params, cudaStream_t stream) {
  if (what.shared_bytes > 0) {
    check_cuda(
        cudaFuncSetAttribute(what.entry, cudaFuncAttributeMaxDynamicSharedMemorySize, what.shared_bytes),
        "loading a kernel");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (what.dependent) {
    attributes.at(count).id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes.at(count++).val.programmaticStreamSerializationAllowed = 1;
  }
  if (what.cluster_ctas > 1) {
    attributes.at(count).id = cudaLaunchAttributeClusterDimension;
    attributes.at(count++).val.clusterDim = {static_cast<unsigned>(what.cluster_ctas), 1, 1};
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(what.ctas);
  config.blockDim = dim3(what.threads);
  config.dynamicSmemBytes = what.shared_bytes;
  config.stream = stream;
  config.attrs = attributes.data();
  config.numAttrs = count;
  std::array<void*, 1> arguments{const_cast<void*>(params)};
  check_cuda(cudaLaunchKernelExC(&config, what.entry, arguments.data()), "launching a kernel");
}

}  // namespace attnbench::kernels
