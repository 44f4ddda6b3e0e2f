// Estimates how long a Hopper forward kernel takes, for the choice between its variants.
#pragma once

#include "plan/tiling.hpp"

namespace attnbench::kernels {

struct TileTime {
  int block_keys;
  int ctas_per_sm;
  double key_ns;  // a warpgroup's time for a key
  int tile_keys;  // how many keys' time it takes to start a tile and to store it
};

// A split of whole tiles with fewer keys saves less than its merge costs.
inline constexpr int kLeastTileSplitKeys = 512;

double estimate_ns(const Problem& problem, const Card& card, const Tiling& tiling, const TileTime& time);

}  // namespace attnbench::kernels
