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

inline ForwardOutput forward_output(const Problem& problem, float* split_o, float* split_state, int splits) {
  const ScoreScale scale = score_scale(problem);
  return {.o = problem.o.tensor,
          .lse = problem.lse,
          .sinks = static_cast<const float*>(problem.sink_logits.tensor.data),
          .split_o = split_o,
          .split_state = split_state,
          .splits = splits,
          .heads = static_cast<int>(problem.heads),
          .seq = static_cast<int>(problem.seq),
          .value_dim = static_cast<int>(problem.value_dim()),
          .scale = scale,
          .sink_to_score = std::numbers::log2e_v<float> / scale.log2};
}

}  // namespace attnbench::kernels
