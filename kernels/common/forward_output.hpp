// Where a forward kernel's results go, in every family.
#pragma once

#include "attnbench/types.h"
#include "geometry/score_scale.hpp"

namespace attnbench::kernels {

struct ForwardOutput {
  attnbench_tensor o;
  float* lse;
  const float* sinks;  // may be null
  // With several splits, each writes its unnormalised result here instead, by [batch, heads, seq] rows.
  float* split_o;      // [rows, splits, value_dim]
  float* split_state;  // [rows, splits, 2]: the softmax's reference and sum
  int splits;
  int heads;
  int seq;
  int value_dim;
  ScoreScale scale;
  float sink_to_score;  // gives the score that weighs as much as a sink
};

}  // namespace attnbench::kernels
