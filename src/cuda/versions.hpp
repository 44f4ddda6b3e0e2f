// Versions of the libraries as loaded, such as "13.0". None needs a GPU; empty means not installed.
#pragma once

#include <string>

namespace attnbench::cuda {

// The newest CUDA that the driver runs.
std::string driver_cuda_version();
std::string runtime_version();
std::string cublas_version();

}  // namespace attnbench::cuda
