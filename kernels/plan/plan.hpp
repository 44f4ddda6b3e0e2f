// What a kernel family makes of a problem: the kernel, its workspace and the launch.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <stdexcept>
#include <string>

#include "attnbench/attention.h"
#include "geometry/pattern.hpp"
#include "problem/problem.hpp"

namespace attnbench::kernels {

inline constexpr int kMaxHeadDim = 256;  // but for MLA

// A valid call that no compiled kernel covers. Every other exception is an error.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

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
