// Picks a Hopper forward kernel and its tiling for a problem, and launches it.
#include <algorithm>

#include "geometry/swizzle.hpp"
#include "plan/families.hpp"
#include "plan/tiling.hpp"
#include "sm90/forward_params.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::sm90 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

// A split of fewer keys saves less than its merge costs: with whole tiles of queries, and with a few rows.
constexpr int kLeastTileSplitKeys = 512;
constexpr int kLeastRowSplitKeys = 128;
// What estimate_time must promise before it overrules the usual choice.
constexpr double kLeastGain = 1.05;

// In units that only compare kernels on one problem. Equal tiles run in whole waves. Under a causal mask the
// short tiles fill the gaps, once there is more than a wave.
double estimate_waves(const Problem& problem, const Card& card, const ForwardConfig& config) {
  const int64_t tiles = count_query_tiles(problem, {config.warpgroups, kWarpgroupRows});
  const int64_t groups = count_query_tiles(problem, {1, kWarpgroupRows});
  const double group_times =
      pattern_of(problem).band.widens() || is_packed(problem)
          ? std::max<double>(2 * config.warpgroups, static_cast<double>(groups) / card.sms)
          : static_cast<double>(ceil_div<int64_t>(tiles, card.sms) * config.warpgroups);
  return group_times * config.time_percent;
}

// Such tiles only wait for memory.
bool has_few_rows(const Problem& problem) {
  return problem.seq * problem.group() <= kWarpRows;
}

Tiling choose_tiling(const Problem& problem, const Card& card, const ForwardConfig& config) {
  const Tiling tiling = fit_to_mask(problem, pattern_of(problem), {config.warpgroups, kWarpgroupRows},
                                    config.block_keys, card.sms);
  if (!config.decode) return tiling;
  if (!has_few_rows(problem)) return spread(problem, tiling, card.sms, kLeastTileSplitKeys);
  // Large CTAs on half of the card saturate the memory, with half as much to merge.
  return spread(problem, tiling, card.sms * config.ctas_per_sm / 2, kLeastRowSplitKeys);
}

// Coarser than estimate_waves, but it also compares tilings that pack heads and split keys. The costs are in
// the time that one warpgroup takes for a key.
double estimate_time(const Problem& problem, const Card& card, const ForwardConfig& config) {
  constexpr double kTileKeys = 128;   // starting a tile and storing it
  constexpr double kSplitKeys = 192;  // writing a split in fp32 and reading it again
  constexpr double kMergeKeys = 512;  // launching the merge
  constexpr int kSoftmaxChannels = 32;
  const Tiling tiling = choose_tiling(problem, card, config);
  const Lengths lengths = estimate_lengths(pattern_of(problem), tiling, config.block_keys);
  const double waves = static_cast<double>(count_query_tiles(problem, tiling)) / card.sms;
  const auto tile_time = [&](double keys) {
    return config.warpgroups * (keys / tiling.splits + kTileKeys + (tiling.splits > 1 ? kSplitKeys : 0));
  };
  const double keys = lengths.even() ? std::ceil(waves) * tile_time(lengths.mean)
                                     : std::max(tile_time(lengths.longest), waves * tile_time(lengths.mean));
  return (keys * config.time_percent / 100 + (tiling.splits > 1 ? kMergeKeys : 0)) *
         ((config.head_dim + config.value_dim) / 2.0 + kSoftmaxChannels);
}

// A kernel with one stage for Q idles between tiles, which shows where they are short. It shows most in a
// packed batch, whose warpgroups wait for each other's keys.
double idle_factor(const Problem& problem, const ForwardConfig& config) {
  constexpr int kShortKeys = 256;
  if (config.q_stages > 1 || problem.seq_kv > kShortKeys * std::max<int64_t>(problem.sequences, 1)) return 1;
  return is_packed(problem) ? 2 : 1.25;
}

// The kernels that exist only for a softcap and sinks run nothing else.
bool fits_score_options(const Problem& problem, const ForwardConfig& config) {
  if (problem.softcap != 0 || problem.sinks) return config.score_options;
  return !config.score_options || config.decode || config.features != 0;
}

const Kernel* choose_kernel(const Problem& problem, const Card& card) {
  const auto fastest = [&](auto wanted) -> const Kernel* {
    const auto kernels = tightest_kernels<ForwardConfig>(problem, card, [&](const Kernel& kernel) {
      const bool drops = (kernel.config.features & kDropout) != 0;  // always, in this family
      return drops == has_dropout(problem) && fits_score_options(problem, kernel.config) && wanted(kernel);
    });
    const auto best = std::ranges::min_element(
        kernels, {}, [&](const Kernel* kernel) { return estimate_waves(problem, card, kernel->config); });
    return best == kernels.end() ? nullptr : *best;
  };
  if (!problem.variant.empty())
    return fastest([&](const Kernel& kernel) { return kernel.name == problem.variant; });

  // A small CTA starts sooner, and leaves room for the merge to start beside it. A large one streams
  // better.
  if (has_few_rows(problem) && problem.batch * problem.kv_heads <= card.sms) {
    if (const Kernel* slim = fastest([](const Kernel& kernel) { return kernel.config.ctas_per_sm > 1; }))
      return slim;
  }
  const auto spreading = [&](int warpgroups) {
    return fastest([&](const Kernel& kernel) {
      return kernel.config.decode && kernel.config.warpgroups == warpgroups && kernel.config.ctas_per_sm == 1;
    });
  };
  const bool small =
      problem.seq <= kWarpgroupRows || count_query_tiles(problem, {1, kWarpgroupRows}) <= card.sms;
  const Kernel* best = small ? spreading(1) : nullptr;
  if (best == nullptr) best = fastest([](const Kernel& kernel) { return !kernel.config.decode; });

  // A head size's own tile may fit the lengths so badly that padding the heads costs less.
  const Kernel* padded =
      fastest([](const Kernel& kernel) { return !kernel.config.decode && kernel.config.q_stages > 1; });
  if (best != nullptr && padded != nullptr && padded->config.head_dim > best->config.head_dim &&
      kLeastGain * estimate_time(problem, card, padded->config) <
          idle_factor(problem, best->config) * estimate_time(problem, card, best->config))
    best = padded;

  // Many queries against long keys need both: several warpgroups, and packed heads or split keys.
  const Kernel* extend = spreading(2);
  if (best == nullptr || extend == nullptr || problem.seq * problem.group() <= kWarpgroupRows) return best;
  const Tiling tiling = choose_tiling(problem, card, extend->config);
  const bool long_keys =
      estimate_lengths(pattern_of(problem), tiling, kWarpRows).mean >= 2 * kLeastTileSplitKeys;
  if (!long_keys || (tiling.pack == 1 && tiling.splits == 1 && !best->config.decode)) return best;
  return kLeastGain * estimate_time(problem, card, extend->config) <
                 estimate_time(problem, card, best->config)
             ? extend
             : best;
}

// Whether all the tiles that read a block of K and V do so at about the same moment. Such blocks load faster
// if they are to leave L2 first. But short tiles fall out of step, and then read them from memory again.
bool kv_leaves_l2_first(const Problem& problem, const TileSchedule& schedule) {
  constexpr int kShortKeys = 256;
  if (schedule.splits.value() > 1) return true;
  const Pattern pattern = pattern_of(problem);
  if (pattern.segments.packed() || pattern.segments.chunk != 0 || pattern.features() != 0) return false;
  const int seen_by_all = pattern.seen_by_all({0, pattern.band.rows}).size();
  // Rows that end inside a 32-byte sector gain much more, however often they are read.
  if (seen_by_all == pattern.band.columns && problem.head_dim % 16 != 0) return true;
  const bool equally_long = seen_by_all >= 0.95 * pattern.band.seen_by(pattern.band.rows - 1).size();
  const int64_t kv_bytes =
      problem.seq_kv * (problem.head_dim + problem.value_dim()) * element_bytes(problem.dtype);
  const bool read_once = schedule.slice_tiles.value() == 1 && schedule.pack.value() == problem.group();
  return problem.seq_kv > kShortKeys && (read_once || (equally_long && kv_bytes <= kL2Bytes / 2));
}

void run(const Problem& problem, const Card& card, const Kernel& kernel, const ForwardPass& pass,
         const BoundedKeysSpace& bounded, size_t spare_counter, std::byte* workspace, cudaStream_t stream) {
  ForwardParams params{};
  params.schedule = pass.schedule();
  params.q = tensor_map(problem.q, params.schedule.group_tokens, params.schedule.pack.value());
  params.kv[kK] = tensor_map(problem.k, kernel.config.block_keys);
  params.kv[kV] = tensor_map(problem.v, kernel.config.block_keys);
  if (kernel.config.staged_columns > 0) params.staged_o = tensor_map(problem.o, kWarpRows);
  params.bounded = bounded.build(problem, params.kv[kK], params.kv[kV], workspace, stream);
  params.unmapped = {problem.q.tensor, problem.k.tensor, problem.v.tensor,
                     static_cast<int>(problem.head_dim)};
  params.kv_leaves_l2_first = kv_leaves_l2_first(problem, params.schedule);

  // Decode tiles run in equal waves: then neighbouring heads stay in step, and read whole DRAM pages
  // together.
  const int tiles = params.schedule.tiles;
  const int ctas =
      kernel.config.decode ? ceil_div(tiles, ceil_div(tiles, card.sms)) : std::min(tiles, card.sms);
  if (tiles > ctas)
    params.tile_counter = zeroed_tile_counter(at_offset<unsigned>(workspace, spare_counter), stream);
  pass.run(workspace, stream,
           [&](const TileSchedule& schedule, const Pattern& pattern, const ForwardOutput& out) {
             params.schedule = schedule;
             params.pattern = pattern;
             params.out = out;
             Launch what = launch_of(kernel, problem.dtype, ctas);
             what.dependent = pattern.segments.any();
             launch(what, &params, stream);
           });
}

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const Kernel* kernel = choose_kernel(problem, card);
  if (kernel == nullptr) return std::nullopt;
  const Tiling tiling = choose_tiling(problem, card, kernel->config);
  WorkspaceLayout layout;
  const size_t counter = layout.add<unsigned>(1);
  const BoundedKeysSpace bounded(problem, layout);
  const ForwardPass pass(problem, tiling, true, layout);
  return Plan{full_name(*kernel) + describe_spread(tiling), layout.bytes(),
              [=](std::byte* workspace, cudaStream_t stream) {
                run(problem, card, *kernel, pass, bounded, counter, workspace, stream);
              }};
}

}  // namespace attnbench::kernels::sm90
