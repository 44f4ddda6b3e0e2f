// What the host and the portable backward kernels agree on.
#pragma once

#include "geometry/backward_work.hpp"
#include "sm80/config.hpp"

namespace attnbench::kernels::sm80 {

// kDq keeps queries, and the others keep keys. A head too wide for both accumulators takes kDk and kDv.
enum class Gradients { kDq, kDkDv, kDk, kDv };

struct BackwardConfig {
  int head_dim;
  int element_bytes;  // 2 serves f16 and bf16; 4 serves f32 and tf32
  Gradients gradients;
  Shape shape;
  bool adds_dq = false;   // with dK: also adds its part of dQ to fp32 sums in memory, in no fixed order
  unsigned features = 0;  // of a Pattern, and kSoftcap

  static constexpr unsigned kCompiledApart = kEveryFeature;
};

struct TensorPair {
  attnbench_tensor score;  // Q or K
  attnbench_tensor dp;     // dO or V
};

struct BackwardParams {
  TensorPair resident;
  TensorPair streamed;
  BackwardWork work;
};

}  // namespace attnbench::kernels::sm80
