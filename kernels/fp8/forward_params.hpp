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
  int early_weights = 0;  // a thread's weights computed while P * V runs; each four cost a register
  bool ping_pong = true;
  // The tensor cores cut every product to 13 bits below the accumulator's first, so O loses about 2^-16 of
  // itself with each key that it has taken in. It is emptied this often.
  int flush_keys = 1024;
  double tile_time = 1;  // against that of the first variant of its head size

  static constexpr unsigned features = 0;
  static constexpr unsigned kCompiledApart = kEveryPattern;
};

// The pairs of elements in a row of a box, for a tile of so many columns. A box ends with the tile where it
// can, since TMA asks L2 for the rest of it too.
ATTNBENCH_HOST_DEVICE int box_pairs(int columns) {
  return smaller(columns / 2, kSlabColumns);
}

// The maps of e4m3 tensors count pairs of elements, so that their tiles are those of 16-bit ones.
struct ForwardParams {
  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap transposed_v;
  CUtensorMap o;
  TileSchedule schedule;
  Pattern pattern;
  ForwardOutput out;
  attnbench_scale q_scale;
  attnbench_scale k_scale;
  attnbench_scale v_scale;
  bool scales_by_sequence;  // of a packed batch
  unsigned* tile_counter;   // zero before and after the launch
};

}  // namespace attnbench::kernels::fp8
