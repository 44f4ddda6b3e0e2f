// What the host and the decode kernel for e4m3 caches agree on.
#pragma once

#include "sm90/serving_params.hpp"

namespace attnbench::kernels::fp8 {

inline constexpr int kDecodeKeys = kWarpgroupRows;  // a block

struct DecodeConfig {
  int head_dim;
  int value_dim = head_dim;
  int rows;  // of queries
  int warpgroups = 1;
  int ctas_per_sm = 2 / warpgroups;  // a consumer takes as long for a narrow block, so those need more
  int stages;
  bool mla = false;  // V is read from K's stages

  static constexpr unsigned features = 0;
  static constexpr unsigned kCompiledApart = kEveryPattern;
};

}  // namespace attnbench::kernels::fp8
