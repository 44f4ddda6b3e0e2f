// The compiled variants of a kernel template. kernels/variants.cmake lists them.
#pragma once

#include <array>
#include <span>

namespace attnbench::kernels {

template <typename Config>
struct CompiledKernel {
  const char* name;
  Config config;
  int threads;
  int shared_bytes;
  std::array<const void*, 4> entry;  // by attnbench_dtype; null for a dtype that it lacks
};

// In the order of the list; empty if the family's architecture was not built.
template <typename Config>
std::span<const CompiledKernel<Config>> compiled_kernels();

}  // namespace attnbench::kernels
