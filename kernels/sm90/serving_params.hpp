// What the host and the Hopper serving kernels agree on.
#pragma once

#include <cuda.h>

#include "geometry/swizzle.hpp"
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
  // A tile that is bound by memory leaves a stage of V unused. With too much in flight, SMs are served
  // unevenly.
  bool shallow_values = false;
  int q_stages = 1;
  int staged_columns = 0;
  int early_weights = 0;
  bool ping_pong = true;
  bool tall = false;       // only for batches of many queries
  bool quantised = false;  // K and V are in e4m3

  static constexpr unsigned features = 0;
  static constexpr unsigned kCompiledApart = kEveryPattern;
};

// Of a box of K or V, for a tile of so many columns.
ATTNBENCH_HOST_DEVICE int landed_columns(int columns, int element_bytes) {
  return smaller(columns, kSlabRowBytes / element_bytes);
}

struct ServingParams : serving::Params {
  CUtensorMap q_map;
  CUtensorMap kv_map[2];  // by KeyTensor
  CUtensorMap o_map;
  int box_keys;        // of kv_map; 0 if pages are too small for TMA, and are gathered instead
  bool warp_is_a_box;  // of o_map, which is otherwise unset
  bool quantised_q;
};

}  // namespace attnbench::kernels::sm90
