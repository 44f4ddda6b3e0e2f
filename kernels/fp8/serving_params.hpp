// What the host and the serving kernel on FP8 tensor cores agree on.
#pragma once

#include "fp8/forward_params.hpp"
#include "sm90/serving_params.hpp"

namespace attnbench::kernels::fp8 {

// The fields are ForwardConfig's.
struct ServingConfig {
  int head_dim;
  int value_dim = head_dim;
  int warpgroups;
  int block_keys;
  int stages;
  int q_stages = 1;
  int early_weights = 0;
  unsigned features = 0;

  static constexpr unsigned kCompiledApart = kEveryFeature;
};

}  // namespace attnbench::kernels::fp8
