#include "sm90/forward_choice.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "geometry/swizzle.hpp"
#include "plan/families.hpp"
#include "plan/tile_time.hpp"

namespace attnbench::kernels::sm90 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

// Such tiles only wait for memory.
bool has_few_rows(const Problem& problem) {
  return problem.seq * problem.group() <= kWarpRows;
}

// Whether a KV head's rows fit one tile, which then streams long keys at the speed of memory. The estimate
// knows only the time of the arithmetic.
bool waits_for_keys(const Problem& problem) {
  constexpr int kLongKeys = 1024;
  const int64_t rows = problem.seq * problem.group();
  if (problem.seq_kv < kLongKeys || rows > int64_t{2} * kWarpgroupRows) return false;
  const int64_t key_bytes = (problem.head_dim + problem.value_dim()) * element_bytes(problem.dtype);
  return rows <= kWarpgroupRows || problem.batch * problem.kv_heads * problem.seq_kv * key_bytes > kL2Bytes;
}

Tiling choose_tiling(const Problem& problem, const Card& card, const ForwardConfig& config) {
  constexpr int kLeastRowSplitKeys = 128;  // as kLeastTileSplitKeys, for a few rows
  const Tiling tiling = fit_to_mask(problem, pattern_of(problem), {config.warpgroups, kWarpgroupRows},
                                    config.block_keys, card.sms);
  if (!config.decode) return tiling;
  if (!has_few_rows(problem)) return spread(problem, tiling, card.sms, kLeastTileSplitKeys);
  // Large CTAs on half of the card saturate the memory, with half as much to merge. A softcap slows them.
  const int ctas = card.sms * config.ctas_per_sm;
  return spread(problem, tiling, problem.softcap != 0 ? ctas : ctas / 2, kLeastRowSplitKeys);
}

TileTime time_of(const Problem& problem, const ForwardConfig& config) {
  constexpr double kTanhNs = 2.1;  // what a softcap adds to a key
  constexpr double kPolynomialNs = 1;
  const double cap_ns = config.polynomial_cap ? kPolynomialNs : kTanhNs;
  return {config.block_keys, config.ctas_per_sm, config.key_ns + (problem.softcap != 0 ? cap_ns : 0),
          config.tile_keys};
}

// Dropout is always on in a kernel that has it. A twin for a softcap and sinks runs nothing else.
bool has_the_options(const Problem& problem, const ForwardConfig& config) {
  if (((config.features & kDropout) != 0) != has_dropout(problem)) return false;
  return problem.softcap != 0 || problem.sinks ? config.score_options
                                               : !config.score_options || config.features != 0;
}

// The kernels whose times are worth estimating.
std::vector<const Kernel*> candidates(const Problem& problem, const Card& card) {
  const auto usable = [&](const Kernel& kernel) {
    return has_the_options(problem, kernel.config) && is_wanted(problem, kernel);
  };
  if (!problem.variant.empty()) return tightest_kernels<ForwardConfig>(problem, card, usable);
  std::vector<const Kernel*> kernels = fitting_kernels<ForwardConfig>(problem, card, usable);
  const auto prefer = [&](auto wanted) {
    const auto is_unwanted = [&](const Kernel* kernel) { return !wanted(kernel->config); };
    if (!std::ranges::all_of(kernels, is_unwanted)) std::erase_if(kernels, is_unwanted);
  };
  // A head size's own tile may fit the lengths so badly that padding the heads costs less.
  const auto widest = static_cast<int>(
      std::bit_ceil<uint64_t>(std::max({problem.head_dim, problem.value_dim(), int64_t{kSlabColumns}})));
  prefer([&](const ForwardConfig& config) { return config.head_dim <= widest; });

  prefer([&](const ForwardConfig& config) {
    return !config.one_tile || std::max(problem.seq, problem.seq_kv) <= config.block_keys;
  });

  // A small CTA starts sooner, and leaves room for the merge to start beside it. A large one streams better.
  const bool slim = has_few_rows(problem) && problem.batch * problem.kv_heads <= card.sms;
  prefer([&](const ForwardConfig& config) { return (config.decode && config.key_ns == 0) == slim; });

  if (waits_for_keys(problem)) {
    const int warpgroups = problem.seq * problem.group() <= kWarpgroupRows ? 1 : 2;
    prefer([&](const ForwardConfig& config) {
      return config.decode && config.warpgroups == warpgroups && config.ctas_per_sm == 1;
    });
    prefer([](const ForwardConfig& config) { return config.block_keys == kWarpgroupRows; });
  } else if (count_query_tiles(problem, {1, kWarpgroupRows}) <= card.sms) {
    prefer([](const ForwardConfig& config) { return config.decode && config.ctas_per_sm == 1; });
  } else if (problem.seq > kWarpgroupRows) {
    prefer([](const ForwardConfig& config) { return config.warpgroups * config.ctas_per_sm > 1; });
  }
  return kernels;
}

}  // namespace

ForwardChoice choose_forward(const Problem& problem, const Card& card) {
  const std::vector<const Kernel*> kernels = candidates(problem, card);
  ForwardChoice best;
  double best_ns = INFINITY;
  for (const Kernel* kernel : kernels) {
    const ForwardChoice choice{kernel, choose_tiling(problem, card, kernel->config)};
    const double ns =
        kernels.size() > 1 ? estimate_ns(problem, card, choice.tiling, time_of(problem, kernel->config)) : 0;
    if (ns >= best_ns) continue;
    best = choice;
    best_ns = ns;
  }
  return best;
}

}  // namespace attnbench::kernels::sm90
