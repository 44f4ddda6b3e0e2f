// A call to the kernel API after validation, and what a kernel family makes of it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <stdexcept>
#include <string>

#include "attnbench/attention.h"
#include "geometry/pattern.hpp"

namespace attnbench::kernels {

// A valid call that no compiled kernel covers. Every other exception is an error.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Pass { kForward, kBackward };

struct Problem {
  attnbench_params params;  // as this release declares them, whatever the caller's size
  attnbench_dtype dtype;
  int batch;
  int heads;
  int kv_heads;
  int seq;
  int seq_kv;
  int head_dim;
  Pattern pattern;
  float scale;
  float scale_log2;
  std::string variant;  // empty for the automatic choice

  [[nodiscard]] int group() const { return heads / kv_heads; }
  [[nodiscard]] int64_t query_rows() const { return int64_t{batch} * heads * seq; }
};

// Checks the sizes and options.
Problem read_problem(const attnbench_params* params);

// Checks the pointers and strides that `pass` uses.
void check_tensors(const Problem& problem, Pass pass);

struct Plan {
  std::string variant;
  size_t workspace_bytes;
  std::function<void(std::byte* workspace, cudaStream_t stream)> launch;
};

// Lays out a workspace.
class WorkspaceLayout {
 public:
  static constexpr size_t kAlignment = 256;

  // Returns the byte offset of `count` new elements.
  template <typename T>
  size_t add(int64_t count) {
    const size_t offset = bytes_;
    bytes_ += round_up(static_cast<size_t>(count) * sizeof(T), kAlignment);
    return offset;
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

template <typename T>
T* at_offset(std::byte* workspace, size_t offset) {
  return reinterpret_cast<T*>(workspace + offset);
}

}  // namespace attnbench::kernels
