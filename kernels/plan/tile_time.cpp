#include "plan/tile_time.hpp"

#include <algorithm>
#include <cmath>

namespace attnbench::kernels {
namespace {

// A packed batch's tiles start anywhere. One streams the keys of its first row, and those that each further
// row brings.
Lengths estimate_keys(const Problem& problem, const Tiling& tiling, int block_keys) {
  const Pattern pattern = pattern_of(problem);
  if (!is_packed(problem)) return estimate_lengths(pattern, tiling, block_keys);
  const Lengths of_a_row = estimate_lengths(pattern, {1, 1}, 1);
  const int tile_tokens = tiling.groups * (tiling.group_rows / tiling.pack);
  const double keys_a_row = static_cast<double>(problem.seq_kv) / static_cast<double>(problem.seq);
  const double further = (tile_tokens - 1) * keys_a_row + block_keys / 2.0;
  constexpr double kLongestOverMean = 2;  // beyond what estimate_lengths allows
  const auto all = static_cast<double>(round_up<int64_t>(problem.seq_kv, block_keys));
  return {std::min(of_a_row.mean + further, all),
          std::min(kLongestOverMean * of_a_row.longest + further, all)};
}

}  // namespace

double estimate_ns(const Problem& problem, const Card& card, const Tiling& tiling, const TileTime& time) {
  constexpr double kIdleShare = 0.75;  // of a block's time, for a warpgroup that lets it go by
  constexpr double kTailTiles = 0.2;   // how long the card runs part full, when tiles are uneven
  constexpr double kSplitKeys = 384;   // writing a split in fp32 and reading it again
  constexpr double kMergeNs = 3000;
  Tiling of_one = tiling;
  of_one.groups = 1;
  const auto tiles = static_cast<double>(count_query_tiles(problem, tiling));
  const Lengths streamed = estimate_keys(problem, tiling, time.block_keys);
  const double busy_warpgroups = static_cast<double>(count_query_tiles(problem, of_one)) / tiles *
                                 estimate_keys(problem, of_one, time.block_keys).mean / streamed.mean;
  const bool split = tiling.splits > 1;
  const auto tile_ns = [&](double keys) {
    return time.key_ns * (keys / tiling.splits * std::lerp(busy_warpgroups, tiling.groups, kIdleShare) +
                          tiling.groups * (time.tile_keys + (split ? kSplitKeys : 0)));
  };
  const double waves = tiles / (card.sms * time.ctas_per_sm);
  const double ns = streamed.even() && !is_packed(problem)
                        ? std::ceil(waves) * tile_ns(streamed.mean)
                        : std::max(tile_ns(streamed.longest), (waves + kTailTiles) * tile_ns(streamed.mean));
  return ns + (split ? kMergeNs : 0);
}

}  // namespace attnbench::kernels
