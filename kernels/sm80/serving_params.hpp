// What the host and the portable serving kernel agree on.
#pragma once

#include "serving/schedule.hpp"
#include "sm80/forward_params.hpp"

namespace attnbench::kernels::sm80 {

struct ServingConfig {
  int head_dim;
  int element_bytes;
  Shape shape;

  static constexpr unsigned features = 0;
  static constexpr unsigned kCompiledApart = kEveryPattern;
};

}  // namespace attnbench::kernels::sm80
