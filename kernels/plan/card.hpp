// The current CUDA device, the compiled kernels that kernels/variants.cmake lists, and launching them.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <span>
#include <string>

#include "attnbench/types.h"
#include "problem/dtype.hpp"

namespace attnbench::kernels {

template <typename Config>
struct CompiledKernel {
  const char* name;
  Config config;
  int threads;
  int shared_bytes;
  std::array<const void*, kDtypeTable.size()> entry;  // by attnbench_dtype; null for a dtype that it lacks
};

// In the order of the list; empty if the family's architecture was not built.
template <typename Config>
std::span<const CompiledKernel<Config>> compiled_kernels();

// What a kernel can count on keeping in the L2 of the larger cards.
inline constexpr int64_t kL2Bytes = 32 << 20;

struct Card {
  int capability;  // 90 for sm_90
  int sms;
  int shared_bytes;  // the most that a CTA may ask for
};

Card current_card();

// Throws with `action` and CUDA's message.
void check_cuda(cudaError_t status, const char* action);

struct Launch {
  const void* entry;
  int ctas;
  int threads;
  int shared_bytes = 0;
  // Starts while the stream's previous kernel still runs; this one must call wait_for_prerequisite.
  bool dependent = false;
  int cluster_ctas = 1;
};

// For kernels that take one struct.
void launch(const Launch& what, const void* params, cudaStream_t stream);

template <typename Config>
Launch launch_of(const CompiledKernel<Config>& kernel, Dtype dtype, int ctas) {
  return {kernel.entry.at(index_of(dtype)), ctas, kernel.threads, kernel.shared_bytes};
}

}  // namespace attnbench::kernels
