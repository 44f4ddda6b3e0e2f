// Tiles that are alike run in waves. This chooses the splits that fill those.
#pragma once

#include <cmath>

#include "serving/load.hpp"

// Code in line costs every batch that jumps over it a fetch from memory.
#ifdef __CUDACC__
#define ATTNBENCH_OUT_OF_LINE __host__ __device__ __noinline__ inline
#else
#define ATTNBENCH_OUT_OF_LINE inline
#endif

namespace attnbench::kernels::serving {

// How many times the split tiles of an even batch may fill the card.
inline constexpr int kMostSplitWaves = 3;

inline constexpr float kRounding = 1e-4F;
inline constexpr float kLeastGain = 0.98F;  // that more splits must bring

// Whether they are few, long and alike, as are those of a chunk of a prefill. One that starts late then
// ends long after the rest.
ATTNBENCH_HOST_DEVICE_INLINE bool runs_in_waves(const Load& arithmetic, float cta_time) {
  constexpr float kMostWaves = 4;
  constexpr float kAlike = 1.8F;
  const auto longest = static_cast<float>(arithmetic.longest);
  return kMostWaves * longest > cta_time &&
         longest * static_cast<float>(arithmetic.tiles) <= kAlike * static_cast<float>(arithmetic.blocks);
}

struct Waves {
  int ctas;      // that start on arithmetic
  float blocks;  // of the longest split; 0 if splits follow the work that is left
};

// Tries to cut such tiles to a CTA's time, a half and a third of it. Each cut gets the fewest CTAs that take
// it in whole waves, and the others stream until those join them. Returns `best` if there are too many tiles.
ATTNBENCH_OUT_OF_LINE Waves plan_waves(Costs costs, Load arithmetic, float memory, float cta_time,
                                       Waves best) {
  const float a_cta = inverse(costs.ctas);
  const auto longest = static_cast<float>(arithmetic.longest);
  const float most = longest * inverse(costs.least(kByArithmetic)) + 0.9F;
  float best_end = INFINITY;
  ATTNBENCH_NO_UNROLL
  for (int parts = 1; parts <= kMostSplitWaves; ++parts) {
    const float wanted = static_cast<float>(parts) * longest * inverse(cta_time) + 0.7F;
    const float splits = larger(std::floor(smaller(wanted, most)), 1.F);
    const float tiles = static_cast<float>(arithmetic.tiles) * splits;
    if (splits > 1 && tiles > kMostSplitWaves * costs.ctas) break;
    const float blocks = longest * inverse(splits);
    const float tile_time = blocks + costs.tile + (splits > 1 ? costs.split : 0);
    const float time = larger(memory, tiles * tile_time + costs.saturating * memory) * a_cta;
    const float waves = larger(std::floor(1.1F * time * inverse(tile_time)), 1.F);
    const float ctas = smaller(std::ceil(tiles * inverse(waves) - kRounding), costs.ctas);
    const float joining = std::ceil(tiles * inverse(ctas) - kRounding) * tile_time;
    const float streamed = joining * smaller((costs.ctas - ctas) * inverse(costs.saturating), costs.ctas);
    const float end = joining + larger(memory - streamed, 0.F) * a_cta;
    if (end >= kLeastGain * best_end) continue;
    best_end = end;
    best = {static_cast<int>(ctas), blocks};
  }
  return best;
}

// Tiles of one length run in waves, and the best number of splits fills the last. 0 for other loads, and for
// streaming tiles whose last wave is ragged.
ATTNBENCH_HOST_DEVICE_INLINE int even_splits(const Costs& costs, const Load& load, Bound bound) {
  constexpr float kEven = 1.15F;
  const auto tiles = static_cast<float>(load.tiles);
  const auto longest = static_cast<float>(load.longest);
  if (load.tiles == 0 || longest * tiles > kEven * static_cast<float>(load.blocks)) return 0;
  // A streaming tile has few rows, and loads its keys under the end of the one before.
  const float overhead = bound == kByMemory ? 0.2F : 1.F;
  const float a_cta = inverse(costs.ctas);
  const auto time = [&](float splits) {
    const float waves = tiles * splits * a_cta;
    const float whole = std::floor(waves + kRounding);
    const float last = waves < whole + kRounding ? 0
                       : bound == kByMemory      ? larger(waves - whole, costs.saturating)
                                                 : 1;
    return (whole + last) *
           (longest * inverse(splits) + overhead * (costs.tile + (splits > 1 ? costs.split : 0)));
  };
  const float filling = costs.ctas * inverse(tiles);
  const float most = longest * inverse(costs.least(bound));
  float best = 1;
  float best_time = time(1);
  ATTNBENCH_UNROLL
  for (int waves = 1; waves <= kMostSplitWaves; ++waves) {
    const float splits =
        larger(std::floor(smaller(static_cast<float>(waves) * filling, most) + kRounding), 1.F);
    if (time(splits) >= kLeastGain * best_time) continue;
    best = splits;
    best_time = time(splits);
  }
  // Too few CTAs would stream a ragged last wave, so only the last requests should be split.
  constexpr float kFull = 0.75F;
  const float past = tiles * a_cta - std::floor(tiles * a_cta + kRounding);
  const bool ragged = bound == kByMemory && filling < 1 && past > kRounding && past < kFull;
  return ragged ? 0 : static_cast<int>(best);
}

}  // namespace attnbench::kernels::serving
