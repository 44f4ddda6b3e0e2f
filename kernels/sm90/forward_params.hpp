// What the host and the Hopper forward kernel agree on.
#pragma once

#include <cuda.h>

#include "attnbench/types.h"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels::sm90 {

struct ForwardConfig {
  int head_dim;    // smaller heads are padded with zeros on the way in
  int warpgroups;  // consumers, of 64 rows each
  int block_keys;
  int stages = 2;    // of K, and of V
  int q_stages = 1;  // 2 loads the next tile's Q during this tile
  bool q_in_registers = false;
  int staged_columns = 0;  // of O, for TMA to store; 0 stores from registers
  int early_weights = 0;   // a thread's weights computed while P * V runs; each costs a register
  bool decode = false;     // can pack heads into rows and split the keys
  int turn = 2;
};

// Each split's unnormalised result, for `merge_splits`. Rows are dense [batch, heads, seq].
struct SplitResults {
  float* o;      // [rows, splits, head_dim]
  float* state;  // [rows, splits, 2]: the softmax's reference and sum
};

struct ForwardParams {
  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap v;
  CUtensorMap staged_o;
  TileSchedule schedule;
  attnbench_tensor o;
  float* lse;
  SplitResults partial;
  unsigned* tile_counter;  // zero before and after the launch
  int heads;
  int head_dim;
  float scale_log2;
  bool kv_used_once;
  int knob[4];
};

}  // namespace attnbench::kernels::sm90
