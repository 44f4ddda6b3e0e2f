// The work in a serving batch, and what it costs. Costs count the blocks of keys that a tile streams.
#pragma once

#include "serving/tiles.hpp"

#ifdef __CUDACC__
#include "ptx/warp.cuh"
#endif

namespace attnbench::kernels::serving {

// Some tiles, before they are split. A sum that wraps only spoils the balance.
struct Load {
  unsigned tiles;
  unsigned blocks;
  unsigned longest;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Load operator+(const Load& other) const {
    return {tiles + other.tiles, blocks + other.blocks, larger(longest, other.longest)};
  }
};

struct Loads {
  Load arithmetic;
  Load memory;

  ATTNBENCH_HOST_DEVICE void add(Bound bound, const Load& load) {
    arithmetic = arithmetic + (bound == kByArithmetic ? load : Load{});
    memory = memory + (bound == kByMemory ? load : Load{});
  }
};

// From a request's last, first and middle tile.
ATTNBENCH_HOST_DEVICE Load measure(const Tiler& tiler, const Request& request, unsigned block_keys) {
  const int ranks = tiler.tiles_a_pack(request);
  Load load{static_cast<unsigned>(tiler.tiles(request, 1)), 0, 0};
  ATTNBENCH_NO_UNROLL
  for (int sample = 0; sample < smaller(ranks, 3); ++sample) {
    const int rank = sample == 1 ? ranks - 1 : sample * ranks / 4;
    const unsigned keys = tiler.keys_of_tile(request, tiler.first_token_of_rank(request, rank)).size();
    const unsigned blocks = larger(ceil_div(keys, block_keys), 1U);
    load.blocks = sample == 0 ? load.tiles * blocks : (load.blocks + load.tiles * blocks) / 2;
    load.longest = larger(load.longest, blocks);
  }
  return load;
}

// What the host knows of the kernel and the card.
struct Costs {
  float ctas;
  // The time of a block while every CTA streams its own keys, over its time in arithmetic.
  float memory_block;
  float saturating;   // the share of the CTAs that it takes to keep memory busy
  float tile;         // starting and storing one
  float split;        // writing a whole tile of rows in fp32, and reading it again
  float least_split;  // of a few rows; a shorter one saves less than its merge costs

  // Of a split's blocks.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE float least(Bound bound) const {
    return bound == kByMemory ? least_split : 2 * (tile + split);
  }
};

// Every call waits for these estimates, which need no exact division.
ATTNBENCH_HOST_DEVICE_INLINE float inverse(float value) {
#ifdef __CUDA_ARCH__
  return ptx::reciprocal(value);
#else
  return 1 / value;
#endif
}

}  // namespace attnbench::kernels::serving
