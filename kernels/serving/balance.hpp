// How a serving batch is spread over the card: which requests are split, and how many CTAs start on each
// queue. It depends on the lengths alone, so that results have the same bits on every call.
//
// Costs count the blocks of keys that a tile streams.
#pragma once

#include <cmath>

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
};

// Every call waits for these estimates, which need no exact division.
ATTNBENCH_HOST_DEVICE_INLINE float inverse(float value) {
#ifdef __CUDA_ARCH__
  return ptx::reciprocal(value);
#else
  return 1 / value;
#endif
}

// How many times the split tiles of an even batch may fill the card.
inline constexpr int kMostSplitWaves = 3;

// In an uneven batch, a split of a full tile has at least this share of a CTA's work, and one of fewer rows
// has less in proportion. Rounding up can double the splits, so their rows fill the card's tiles kSlotWaves
// times at most.
inline constexpr float kLeastFullShare = 0.5F;
inline constexpr float kLeastShare = 0.125F;
inline constexpr int kSlotWaves = 4;

// CTAs draw tiles in the order of the queues, and a request is split by how much work is left behind it.
class Balance {
 public:
  ATTNBENCH_HOST_DEVICE_INLINE Balance(const Costs& costs, const Loads& all)
      : costs_(costs), a_cta_(inverse(costs.ctas)) {
    const auto blocks = static_cast<float>(all.arithmetic.blocks);
    const float arithmetic = blocks + costs.tile * static_cast<float>(all.arithmetic.tiles);
    const float memory = costs.memory_block * static_cast<float>(all.memory.blocks);
    arithmetic_block_ = arithmetic * inverse(larger(blocks, 1.F));
    const float both = larger(larger(memory, arithmetic + costs.saturating * memory), 1.F);
    // Arithmetic should end first, so that short streaming tiles fill the gaps that it leaves.
    constexpr float kHeadStart = 1.1F;
    arithmetic_ctas_ =
        static_cast<int>(smaller(kHeadStart * arithmetic * inverse(both) * costs.ctas + 0.99F, costs.ctas));
    after_arithmetic_ = both - arithmetic;
    if (arithmetic == 0 || memory == 0)
      even_ = even_splits(all.arithmetic + all.memory, memory == 0 ? kByArithmetic : kByMemory);
    cta_time_ = both * a_cta_;
    if (__builtin_expect(even_ == 0 && runs_in_waves(all.arithmetic), 0)) plan_waves(all.arithmetic, memory);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int arithmetic_ctas() const { return arithmetic_ctas_; }

  // `left` is the request's own blocks, and those that follow in its queue. `fill` is the share of its tiles'
  // rows that exist.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int splits(Bound bound, float longest, float left,
                                                        float fill) const {
    if (even_ != 0) return even_;
    const bool streams = bound == kByMemory;
    constexpr float kSlack = 0.05F;
    if (!streams && wave_blocks_ != 0)
      return larger(static_cast<int>(longest * inverse(wave_blocks_) + 1 - kSlack), 1);
    const float work = streams ? left : left * arithmetic_block_ + after_arithmetic_;
    const float share = larger(kLeastFullShare * fill, kLeastShare) * cta_time_;
    const float shortest = larger(least(bound), streams ? share * inverse(costs_.memory_block) : share);
    return larger(static_cast<int>(longest * inverse(larger(work * a_cta_, shortest)) + 1 - kSlack), 1);
  }

  // For a request that is not split. A draw takes at most half of a CTA's share of what is left.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int tickets_a_tile(float longest, float left) const {
    constexpr float kLongestDraw = 8;
    const float draw = smaller(left * a_cta_ / 2, kLongestDraw);
    return kDrawTickets * longest <= draw ? 1 : kDrawTickets * longest <= 2 * draw ? 2 : kDrawTickets;
  }

 private:
  static constexpr float kRounding = 1e-4F;
  static constexpr float kGain = 0.98F;  // that more splits must bring

  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE float least(Bound bound) const {
    return bound == kByMemory ? costs_.least_split : 2 * (costs_.tile + costs_.split);
  }

  // Whether they are few, long and alike, as are those of a chunk of a prefill. One that starts late then
  // ends long after the rest.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE bool runs_in_waves(const Load& arithmetic) const {
    constexpr float kMostWaves = 4;
    constexpr float kAlike = 1.8F;
    const auto longest = static_cast<float>(arithmetic.longest);
    return kMostWaves * longest > cta_time_ &&
           longest * static_cast<float>(arithmetic.tiles) <= kAlike * static_cast<float>(arithmetic.blocks);
  }

  // Tries to cut such tiles to a CTA's time, a half and a third of it. Each cut gets the fewest CTAs that
  // take it in whole waves, and the others stream until those join them.
  ATTNBENCH_HOST_DEVICE_INLINE void plan_waves(const Load& arithmetic, float memory) {
    const auto longest = static_cast<float>(arithmetic.longest);
    const float most = longest * inverse(least(kByArithmetic)) + 0.9F;
    float best_end = INFINITY;
    ATTNBENCH_NO_UNROLL
    for (int parts = 1; parts <= kMostSplitWaves; ++parts) {
      const float wanted = static_cast<float>(parts) * longest * inverse(cta_time_) + 0.7F;
      const float splits = larger(std::floor(smaller(wanted, most)), 1.F);
      const float tiles = static_cast<float>(arithmetic.tiles) * splits;
      if (splits > 1 && tiles > kMostSplitWaves * costs_.ctas) return;
      const float blocks = longest * inverse(splits);
      const float tile_time = blocks + costs_.tile + (splits > 1 ? costs_.split : 0);
      const float cta_time = larger(memory, tiles * tile_time + costs_.saturating * memory) * a_cta_;
      const float waves = larger(std::floor(1.1F * cta_time * inverse(tile_time)), 1.F);
      const float ctas = smaller(std::ceil(tiles * inverse(waves) - kRounding), costs_.ctas);
      const float joining = std::ceil(tiles * inverse(ctas) - kRounding) * tile_time;
      const float streamed =
          joining * smaller((costs_.ctas - ctas) * inverse(costs_.saturating), costs_.ctas);
      const float end = joining + larger(memory - streamed, 0.F) * a_cta_;
      if (end >= kGain * best_end) continue;
      best_end = end;
      wave_blocks_ = blocks;
      arithmetic_ctas_ = static_cast<int>(ctas);
    }
  }

  // Tiles of one length run in waves, and the best number of splits fills the last. 0 for other loads.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE_INLINE int even_splits(const Load& load, Bound bound) const {
    constexpr float kEven = 1.15F;
    const auto tiles = static_cast<float>(load.tiles);
    const auto longest = static_cast<float>(load.longest);
    if (load.tiles == 0 || longest * tiles > kEven * static_cast<float>(load.blocks)) return 0;
    // A streaming tile has few rows, and loads its keys under the end of the one before.
    const float overhead = bound == kByMemory ? 0.2F : 1.F;
    const auto time = [&](float splits) {
      const float waves = tiles * splits * a_cta_;
      const float whole = std::floor(waves + kRounding);
      const float last = waves < whole + kRounding ? 0
                         : bound == kByMemory      ? larger(waves - whole, costs_.saturating)
                                                   : 1;
      return (whole + last) *
             (longest * inverse(splits) + overhead * (costs_.tile + (splits > 1 ? costs_.split : 0)));
    };
    const float filling = costs_.ctas * inverse(tiles);
    const float most = longest * inverse(least(bound));
    float best = 1;
    float best_time = time(1);
    ATTNBENCH_UNROLL
    for (int waves = 1; waves <= kMostSplitWaves; ++waves) {
      const float splits =
          larger(std::floor(smaller(static_cast<float>(waves) * filling, most) + kRounding), 1.F);
      if (time(splits) >= kGain * best_time) continue;
      best = splits;
      best_time = time(splits);
    }
    return static_cast<int>(best);
  }

  Costs costs_;
  float a_cta_;  // its share of the card
  int arithmetic_ctas_ = 0;
  float arithmetic_block_ = 0;  // its time, with its share of a tile's
  float after_arithmetic_ = 0;  // the CTAs' time that streaming takes, or leaves idle
  int even_ = 0;
  float wave_blocks_ = 0;  // of the longest split, if arithmetic runs in waves
  float cta_time_ = 0;
};

}  // namespace attnbench::kernels::serving
