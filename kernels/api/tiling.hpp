// The choices about tiles that every kernel family makes alike.
#pragma once

#include <string>

#include "api/card.hpp"
#include "api/problem.hpp"
#include "common/forward_output.hpp"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels {

int64_t count_query_tiles(const Problem& problem, const Tiling& tiling);

// Adds what the problem's mask asks of any tiling. `resident` is how many blocks the card runs at once.
Tiling fit_to_mask(const Problem& problem, Tiling tiling, int block_width, int resident);

// Packs a group's heads into rows, then splits the keys until there are about `wanted_tiles`, of at least
// `least_keys` each.
Tiling spread(const Problem& problem, Tiling tiling, int wanted_tiles, int least_keys);

// Such as "/pack4/split8"; empty without either.
std::string describe_spread(const Tiling& tiling);

TileSchedule schedule_queries(const Problem& problem, const Tiling& tiling);
TileSchedule schedule_keys(const Problem& problem, Tiling tiling, int block_width);

// The forward pass's share of a workspace.
class ForwardWorkspace {
 public:
  ForwardWorkspace(const Problem& problem, int splits, WorkspaceLayout& layout);

  [[nodiscard]] ForwardOutput output(const Problem& problem, std::byte* workspace) const;

 private:
  int splits_;
  size_t split_o_;
  size_t split_state_;
};

}  // namespace attnbench::kernels
