// What the host and the MLA decode kernel agree on.
#pragma once

#include "sm90/serving_params.hpp"

namespace attnbench::kernels::mla {

// Three stages of these fit beside P and a third of Q. Two of 64 leave memory idle while both are in use.
inline constexpr int kBlockKeys = 48;

struct DecodeConfig {
  int head_dim;
  int value_dim;
  int ctas = 1;  // of a cluster, which share their keys; two cannot gather

  static constexpr unsigned features = 0;
  static constexpr unsigned kCompiledApart = kEveryPattern;
};

}  // namespace attnbench::kernels::mla
