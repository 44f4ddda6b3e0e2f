// What the host and the portable forward kernel agree on.
#pragma once

#include "common/forward_output.hpp"
#include "geometry/pattern.hpp"
#include "sm80/config.hpp"

namespace attnbench::kernels::sm80 {

struct ForwardConfig {
  int head_dim;       // smaller heads are padded with zeros on the way in
  int element_bytes;  // 2 serves f16 and bf16; 4 serves f32 and tf32
  Shape shape;
  unsigned features = 0;  // of a Pattern

  static constexpr unsigned kCompiledApart = kEveryPattern;
};

struct ForwardParams {
  attnbench_tensor q;
  attnbench_tensor k;
  attnbench_tensor v;
  TileSchedule schedule;
  Pattern pattern;
  ForwardOutput out;
  int head_dim;
};

}  // namespace attnbench::kernels::sm80
