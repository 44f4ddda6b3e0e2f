// Where a forward kernel's results go, in every family.
#pragma once

#include "attnbench/types.h"

namespace attnbench::kernels {

struct ForwardOutput {
  attnbench_tensor o;
  float* lse;
  // With several splits, each writes its unnormalised result here instead. Rows are dense [batch, heads,
  // seq].
  float* split_o;      // [rows, splits, head_dim]
  float* split_state;  // [rows, splits, 2]: the softmax's reference and sum
  int splits;
  int heads;
  int seq;
  int head_dim;
  float scale_log2;
};

}  // namespace attnbench::kernels
