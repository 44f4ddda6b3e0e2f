// What the host and the Hopper forward kernel agree on.
#pragma once

#include <cuda.h>

#include "common/forward_output.hpp"
#include "geometry/cap_polynomial.hpp"
#include "geometry/pattern.hpp"
#include "geometry/tile_schedule.hpp"
#include "sm90/bounded_keys.hpp"

namespace attnbench::kernels::sm90 {

struct ForwardConfig {
  int head_dim;  // smaller heads are padded with zeros on the way in
  int value_dim = head_dim;
  int warpgroups;  // consumers, of 64 rows each
  int block_keys;
  int stages = 2;          // of K, and of V
  int q_stages = 1;        // 2 loads the next tile's Q during this tile
  int staged_columns = 0;  // of O, for TMA to store; 0 stores from registers
  int early_weights = 0;   // a thread's weights computed while P * V runs; each costs a register
  bool ping_pong = true;
  bool decode = false;    // can pack heads into rows and split the keys
  bool one_tile = false;  // chosen only where a head is one tile of one block, which few stages load faster
  // Each of these two takes a few registers, which not every tile has.
  bool integer_max = true;      // finds a running maximum sooner
  bool stages_ranges = true;    // masks read the rows' ranges from shared memory
  unsigned features = 0;        // of a Pattern
  bool polynomial_cap = false;  // with score_options: bets without tanh, where the scores allow it
  // A softcap and sinks, at run time. Their code slows short tiles even when they are off.
  bool score_options = (features & kPairMask) != 0;
  int ctas_per_sm = 1;  // CTAs that fit an SM
  // TileTime's, fitted to the variant's times on an H100.
  double key_ns = 0;  // 0 where a rule chooses
  int tile_keys = 0;

  static constexpr unsigned kCompiledApart = kEveryPattern;
};

struct ForwardParams {
  CUtensorMap q;
  CUtensorMap kv[2];  // by KeyTensor
  CUtensorMap staged_o;
  // For a last slab that the head does not fill, by KeyTensor. Q's is as wide as K's.
  CUtensorMap trimmed_q;
  CUtensorMap trimmed_kv[2];
  int last_columns[2];
  const BoundedKeys* bounded;  // may be null
  TileSchedule schedule;
  Pattern pattern;
  ForwardOutput out;
  CapPolynomial cap;
  unsigned* tile_counter;  // zero before and after the launch
  bool q_leaves_l2_first;
  bool kv_leaves_l2_first;

  struct {
    attnbench_tensor q;
    attnbench_tensor k;
    attnbench_tensor v;
    int head_dim;
  } unmapped;
};

}  // namespace attnbench::kernels::sm90
