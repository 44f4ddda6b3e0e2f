// How a serving batch is spread over the card: which requests are split, and how many CTAs start on each
// queue. It depends on the lengths alone, so that results have the same bits on every call.
//
// Costs count the blocks of keys that a tile streams.
#pragma once

#include "serving/tiles.hpp"

namespace attnbench::kernels::serving {

// Some tiles, before they are split.
struct Load {
  float tiles;
  float blocks;
  float longest;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Load operator+(const Load& other) const {
    return {tiles + other.tiles, blocks + other.blocks, larger(longest, other.longest)};
  }
};

struct Loads {
  Load arithmetic;
  Load memory;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Loads operator+(const Loads& other) const {
    return {arithmetic + other.arithmetic, memory + other.memory};
  }
};

// From a request's first, middle and last tile.
ATTNBENCH_HOST_DEVICE Loads measure(const Tiler& tiler, const Request& request) {
  const int ranks = tiler.tiles_a_pack(request);
  if (ranks == 0) return {};
  const auto blocks = [&](int rank) {
    const auto keys = static_cast<float>(tiler.keys_of_rank(request, rank).size());
    return larger(keys / static_cast<float>(tiler.shape.block_keys), 1.F);
  };
  const auto tiles = static_cast<float>(ranks) * static_cast<float>(tiler.packs.value());
  const float last = blocks(0);
  if (tiler.bound(request) == kByMemory) return {{}, {tiles, tiles * last, last}};
  const float middle = blocks(ranks / 2);
  const float first = blocks(ranks - 1);
  return {{tiles, tiles * (first + 2 * middle + last) / 4, larger(larger(first, middle), last)}, {}};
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
  ATTNBENCH_HOST_DEVICE Balance(const Costs& costs, const Loads& all) : costs_(costs) {
    const float arithmetic = time_of(all.arithmetic);
    const float memory = costs.memory_block * all.memory.blocks;
    const float both = larger(larger(memory, arithmetic + costs.saturating * memory), 1.F);
    // Arithmetic should end first, so that short streaming tiles fill the gaps that it leaves.
    constexpr float kHeadStart = 1.1F;
    arithmetic_ctas_ =
        static_cast<int>(smaller(kHeadStart * arithmetic / both * costs.ctas + 0.99F, costs.ctas));
    after_arithmetic_ = both - arithmetic;
    if (arithmetic == 0 || memory == 0)
      even_ = even_splits(all.arithmetic + all.memory, memory == 0 ? kByArithmetic : kByMemory);
    cta_time_ = both / costs.ctas;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int arithmetic_ctas() const { return arithmetic_ctas_; }

  // `left` is the request's own load, and that of all which run after it. `fill` is the share of its tiles'
  // rows that exist.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int splits(const Loads& own, const Loads& left, float fill) const {
    const bool streams = own.memory.tiles > 0;
    if (even_ != 0) return even_;
    const float work = streams ? left.memory.blocks : time_of(left.arithmetic) + after_arithmetic_;
    const float share = larger(kLeastFullShare * fill, kLeastShare);
    const float shortest = streams ? larger(least(kByMemory), share * cta_time_ / costs_.memory_block)
                                   : larger(least(kByArithmetic), share * cta_time_);
    const float limit = larger(work / costs_.ctas, shortest);
    constexpr float kSlack = 0.05F;
    const float longest = streams ? own.memory.longest : own.arithmetic.longest;
    return larger(static_cast<int>(longest / limit + 1 - kSlack), 1);
  }

  // RequestPlan::run, for a request that is not split.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int run(const Loads& own, const Loads& left) const {
    constexpr int kLongest = 8;  // in blocks
    const float blocks = smaller(left.memory.blocks / costs_.ctas / 2, static_cast<float>(kLongest));
    int heads = 1;
    while (static_cast<float>(heads) < own.memory.tiles &&
           2 * static_cast<float>(heads) * own.memory.longest <= blocks)
      heads *= 2;
    return heads;
  }

 private:
  [[nodiscard]] ATTNBENCH_HOST_DEVICE float time_of(const Load& load) const {
    return load.blocks + costs_.tile * load.tiles;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE float least(Bound bound) const {
    return bound == kByMemory ? costs_.least_split : 2 * (costs_.tile + costs_.split);
  }

  // Tiles of one length run in waves, and the best number of splits fills the last. 0 for other loads.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int even_splits(const Load& load, Bound bound) const {
    constexpr float kEven = 1.15F;
    if (load.tiles == 0 || load.longest * load.tiles > kEven * load.blocks) return 0;
    // A streaming tile has few rows, and loads its keys under the end of the one before.
    const float overhead = bound == kByMemory ? 0.2F : 1.F;
    const auto time = [&](int splits) {
      const float waves = load.tiles * static_cast<float>(splits) / costs_.ctas;
      const auto whole = static_cast<float>(static_cast<int>(waves));
      const float last = waves == whole       ? 0
                         : bound == kByMemory ? larger(waves - whole, costs_.saturating)
                                              : 1;
      return (whole + last) * (load.longest / static_cast<float>(splits) +
                               overhead * (costs_.tile + (splits > 1 ? costs_.split : 0)));
    };
    int best = 1;
    float best_time = time(1);
    ATTNBENCH_UNROLL
    for (int waves = 1; waves <= kMostSplitWaves; ++waves) {
      const float fitting = static_cast<float>(waves) * costs_.ctas / load.tiles + 0.001F;
      const int splits = larger(static_cast<int>(smaller(fitting, load.longest / least(bound))), 1);
      if (time(splits) >= 0.98F * best_time) continue;
      best = splits;
      best_time = time(splits);
    }
    return best;
  }

  Costs costs_;
  int arithmetic_ctas_ = 0;
  float after_arithmetic_ = 0;  // the CTAs' time that streaming takes, or leaves idle
  int even_ = 0;
  float cta_time_ = 0;
};

}  // namespace attnbench::kernels::serving
