// Facts about the host.
#pragma once

#include <cstddef>
#include <string>

namespace attnbench::cpu {

std::string processor_name();
size_t l2_bytes();

// What can be allocated without swapping or passing the container's limit.
size_t available_bytes();

// What one thread reaches on a float product, and on a copy (bytes read plus bytes written).
double measure_gemm_tflops();
double measure_copy_gbps();

std::string eigen_version();

}  // namespace attnbench::cpu
