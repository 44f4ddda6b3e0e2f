#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "cli/command.hpp"
#include "results/result_file.hpp"

namespace attnbench {

Option shard_option();
std::optional<Shards> read_shard(const Arguments& arguments);

// The positions, among `count` cases, that a run measures. Shards take turns, which spreads the slow cases.
std::vector<std::size_t> shard_positions(std::size_t count, const std::optional<Shards>& shard);

}  // namespace attnbench
