// What the host and the FP8 kernels agree on.
#pragma once

#include <cuda.h>

#include "common/forward_output.hpp"
#include "geometry/pattern.hpp"
#include "geometry/swizzle.hpp"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels::fp8 {

struct ForwardConfig {
  int head_dim;  // smaller heads are padded with zeros on the way in
  int value_dim = head_dim;
  int warpgroups;
  int block_keys;
  int stages = 2;
  int q_stages = 1;
  int fact_stages = 4;    // tiles whose TokenFacts can wait in shared memory
  int early_weights = 0;  // a thread's weights computed while P * V runs; each four cost a register
  bool ping_pong = false;
  unsigned features = 0;  // kSoftcap, which is then always on
  int ctas_per_sm = 1;
  // A first kernel has transposed V, which spares long tiles' shared memory the traffic. Such a variant
  // stages no TokenFacts, and splits no keys.
  bool prepared = false;
  double key_ns = 1;  // TileTime's, fitted to the variant's times on an H100 and an H200
  int tile_keys = 0;

  static constexpr unsigned kCompiledApart = kEveryFeature;
};

// The pairs of elements in a row of a box, for a tile of so many columns. A box ends with the tile where it
// can, since TMA asks L2 for the rest of it too.
ATTNBENCH_HOST_DEVICE int box_pairs(int columns) {
  return smaller(columns / 2, kSlabColumns);
}

// Q, K and V have the maps of pair_map.hpp.
struct ForwardParams {
  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap v;  // transposed, if the variant is `prepared`
  CUtensorMap o;
  TileSchedule schedule;
  Pattern pattern;
  ForwardOutput out;
  attnbench_scale q_scale;
  attnbench_scale k_scale;
  attnbench_scale v_scale;
  const int* row_sequences;  // of a packed batch whose sequences have scales of their own; else null
  unsigned* tile_counter;    // zero before and after the launch
  bool warp_is_a_box;        // of `o`, so that TMA can store its rows
};

}  // namespace attnbench::kernels::fp8
