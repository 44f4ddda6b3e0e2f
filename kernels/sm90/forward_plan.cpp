// Picks a Hopper forward kernel and its tiling for a problem, and launches it.
#include <algorithm>

#include "api/families.hpp"
#include "sm90/forward_params.hpp"
#include "sm90/merge_splits.hpp"
#include "sm90/tensor_map.hpp"
#include "sm90/tile_counter.hpp"

namespace attnbench::kernels::sm90 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

int64_t count_tiles(const Problem& problem, const Tiling& tiling) {
  return kernels::count_tiles(problem.batch, problem.heads, problem.seq, tiling);
}

// The divisor of the group that leaves the fewest tiles.
int choose_pack(const Problem& problem, int warpgroups) {
  int best = 1;
  for (int pack = 2; pack <= std::min(problem.group(), kWarpgroupRows); ++pack) {
    if (problem.group() % pack != 0) continue;
    if (count_tiles(problem, {warpgroups, pack, 1}) < count_tiles(problem, {warpgroups, best, 1})) best = pack;
  }
  return best;
}

Tiling choose_tiling(const Problem& problem, const Card& card, const ForwardConfig& config) {
  Tiling tiling{config.warpgroups, 1, 1, problem.band.widens() ? 2 * card.multiprocessors : 0};
  if (problem.knob[2] > 0) tiling.tail_tiles = problem.knob[2];
  if (!config.decode) return tiling;
  tiling.pack = choose_pack(problem, config.warpgroups);
  const int blocks = ceil_div(problem.band.seen_by_any({0, problem.seq}).size(), config.block_keys);
  const int spare = static_cast<int>(card.multiprocessors / count_tiles(problem, tiling));
  tiling.splits = std::max(1, std::min(blocks, spare));
  if (problem.knob[3] > 0) tiling.splits = problem.knob[3];
  return tiling;
}

void run(const Problem& problem, const Card& card, const Kernel& kernel, const Tiling& tiling,
         SplitResults partial, unsigned* spare_counter, cudaStream_t stream) {
  const attnbench_params& given = problem.params;
  ForwardParams params{};
  params.schedule = make_schedule(problem.batch, problem.heads, problem.kv_heads, problem.band, tiling);
  params.q = query_map(problem, given.q, params.schedule.warpgroup_tokens, tiling.pack);
  params.k = key_map(problem, given.k, kernel.config.block_keys);
  params.v = key_map(problem, given.v, kernel.config.block_keys);
  if (kernel.config.staged_columns > 0) params.staged_o = query_map(problem, given.o, kWarpRows);
  params.o = given.o;
  params.lse = given.lse;
  params.partial = partial;
  params.heads = problem.heads;
  params.head_dim = problem.head_dim;
  params.scale_log2 = problem.scale_log2;
  params.kv_used_once = (params.schedule.lane_tiles.value() == 1 && tiling.pack == problem.group()) != ((problem.knob[0] & 4) != 0);
  std::copy_n(problem.knob, 4, params.knob);
  const int blocks = std::min(params.schedule.tiles, card.multiprocessors);
  if (params.schedule.tiles > blocks) params.tile_counter = zeroed_tile_counter(spare_counter, stream);
  launch(launch_of(kernel, problem.dtype, blocks), &params, stream);
  if (tiling.splits > 1) merge_splits(problem, partial, tiling.splits, stream);
}

const Kernel* choose_kernel(const Problem& problem, const Card& card) {
  const bool decode = problem.seq <= kWarpgroupRows || 2 * count_tiles(problem, {2, 1, 1}) <= card.multiprocessors;
  const auto kernels =
      tightest_kernels<ForwardConfig>(problem, card, [&](const ForwardConfig& config) { return config.decode == decode; });
  return kernels.empty() ? nullptr : kernels.front();
}

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const Kernel* kernel = choose_kernel(problem, card);
  if (kernel == nullptr) return std::nullopt;
  const Tiling tiling = choose_tiling(problem, card, kernel->config);
  const int64_t partial_rows = tiling.splits > 1 ? problem.query_rows() * tiling.splits : 0;
  WorkspaceLayout layout;
  const size_t counter = layout.add<unsigned>(1);
  const size_t partial_o = layout.add<float>(partial_rows * problem.head_dim);
  const size_t partial_state = layout.add<float>(partial_rows * 2);
  std::string name = full_name(*kernel);
  if (tiling.pack > 1) name += "/pack" + std::to_string(tiling.pack);
  if (tiling.splits > 1) name += "/split" + std::to_string(tiling.splits);
  return Plan{name, layout.bytes(), [=](std::byte* workspace, cudaStream_t stream) {
                run(problem, card, *kernel, tiling,
                    {at_offset<float>(workspace, partial_o), at_offset<float>(workspace, partial_state)},
                    at_offset<unsigned>(workspace, counter), stream);
              }};
}

}  // namespace attnbench::kernels::sm90
