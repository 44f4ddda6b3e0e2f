#include "cuda/versions.hpp"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/core.h>

namespace attnbench::cuda {
namespace {

std::string dotted(int version) {
  return version == 0 ? std::string() : fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int cublas_property(libraryPropertyType property) {
  int value = 0;
  cublasGetProperty(property, &value);
  return value;
}

}  // namespace

std::string driver_cuda_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return dotted(version);
}

// The runtime is linked statically, so its header's version is the loaded one.
std::string runtime_version() {
  return dotted(CUDART_VERSION);
}

std::string cublas_version() {
  return fmt::format("{}.{}.{}", cublas_property(MAJOR_VERSION), cublas_property(MINOR_VERSION),
                     cublas_property(PATCH_LEVEL));
}

}  // namespace attnbench::cuda
