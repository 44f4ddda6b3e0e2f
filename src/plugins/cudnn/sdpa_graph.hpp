// One pass of cuDNN's fused attention. Only sdpa_graph.cpp includes cudnn-frontend, which is slow to compile.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

#include "problem/problem.hpp"

namespace attnbench::cudnn {

// cuDNN has no kernel for the problem.
class Declined : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class SdpaGraph {
 public:
  virtual ~SdpaGraph() = default;

  // Enough for any of its engines.
  virtual size_t workspace_bytes() const = 0;
  virtual std::string engine_name() const = 0;
  // In training, `saved` is the dense [batch, heads, seq] log-sum-exp, with packed sequences padded to the
  // longest. In e4m3 it receives O, with O's strides, in e4m3 and still to be multiplied by V's scale.
  virtual void enqueue(void* saved, void* workspace) = 0;
  // Runs each engine a few times, which overwrites the outputs, and keeps the fastest.
  virtual void tune(void* saved, void* workspace) = 0;
};

// Both compile every engine that cuDNN's heuristics offer, and throw Declined if there is none.
std::unique_ptr<SdpaGraph> build_forward(cudnnHandle_t handle, const Problem& problem);
std::unique_ptr<SdpaGraph> build_backward(cudnnHandle_t handle, const Problem& problem);

}  // namespace attnbench::cudnn
