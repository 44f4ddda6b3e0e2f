// What the host and the Hopper serving kernels agree on.
#pragma once

#include <cuda.h>

#include "serving/schedule.hpp"
#include "sm90/bounded_keys.hpp"

namespace attnbench::kernels::sm90 {

// The first fields are ForwardConfig's.
struct ServingConfig {
  int head_dim;
  int value_dim = head_dim;
  int warpgroups = 2;
  int block_keys;
  int stages;
  int q_stages = 1;
  int early_weights = 0;
  bool ping_pong = true;
  bool quantised = false;  // K and V are in e4m3

  static constexpr unsigned features = 0;
  static constexpr unsigned kCompiledApart = kEveryPattern;
};

struct ServingParams : serving::Params {
  CUtensorMap q_map;
  CUtensorMap kv_map[2];  // by KeyTensor
  int box_keys;           // of those two; 0 if pages are too small for TMA, and are gathered instead
};

}  // namespace attnbench::kernels::sm90
