// Plans a forward pass whose Q, K and V are all in e4m3, and launches it.
#include <algorithm>

#include "fp8/forward_params.hpp"
#include "fp8/pair_map.hpp"
#include "fp8/prepare.hpp"
#include "fp8/value_order.hpp"
#include "plan/families.hpp"
#include "plan/tile_counters.hpp"
#include "plan/tile_time.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::fp8 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

// Its "tokens" are V's channels.
TensorView transposed_values(const Problem& problem, void* data) {
  const int64_t keys = round_up<int64_t>(problem.seq_kv, kKeyGroup);
  const int64_t head = problem.value_dim() * keys;
  return {{data, problem.kv_heads * head, head, keys},
          Dtype::kE4m3,
          problem.batch,
          problem.kv_heads,
          problem.value_dim(),
          keys};
}

int64_t transposed_bytes(const Problem& problem) {
  return problem.batch * transposed_values(problem, nullptr).tensor.batch_stride;
}

Tiling choose_tiling(const Problem& problem, const Card& card, const ForwardConfig& config) {
  Tiling tiling = fit_to_mask(problem, pattern_of(problem), {config.warpgroups, kWarpgroupRows},
                              config.block_keys, card.sms);
  if (!config.prepared) return spread(problem, tiling, card.sms * config.ctas_per_sm, kLeastTileSplitKeys);
  tiling.column_alignment = kKeyGroup;
  const Tiling packed = spread(problem, tiling, 1, kLeastTileSplitKeys);
  return sm90::warp_is_a_box(packed.pack) ? packed : tiling;
}

double estimate_time(const Problem& problem, const Card& card, const ForwardConfig& config) {
  constexpr double kLaunchNs = 2000;
  constexpr double kTransposedBytesANs = 1600;
  const double prepare_ns = kLaunchNs + static_cast<double>(transposed_bytes(problem)) / kTransposedBytesANs;
  return estimate_ns(problem, card, choose_tiling(problem, card, config),
                     {config.block_keys, config.ctas_per_sm, config.key_ns, config.tile_keys}) +
         (config.prepared ? prepare_ns : 0);
}

Plan plan_on_fp8_cores(const Problem& problem, const Card& card, const Kernel& kernel) {
  const ForwardConfig& config = kernel.config;
  const Tiling tiling = choose_tiling(problem, card, config);
  WorkspaceLayout layout;
  const TileCounters counters(layout);
  const size_t values = layout.add<uint8_t>(config.prepared ? transposed_bytes(problem) : 0);
  const ForwardPass pass(problem, tiling, true, layout);

  const auto launch_all = [=](std::byte* workspace, cudaStream_t stream) {
    const TensorView transposed = transposed_values(problem, workspace + values);
    const int pack = tiling.pack;
    ForwardParams params{.q = map_of_pairs(problem.q, kWarpgroupRows / pack, config.head_dim, pack),
                         .k = map_of_pairs(problem.k, config.block_keys, config.head_dim),
                         .v = config.prepared ? map_of_pairs(transposed, config.value_dim, config.block_keys)
                                              : map_of_pairs(problem.v, config.block_keys, config.value_dim),
                         .q_scale = problem.q_scale,
                         .k_scale = problem.k_scale,
                         .v_scale = problem.v_scale,
                         .row_sequences = pass.index().sequences(workspace),
                         .warp_is_a_box = sm90::warp_is_a_box(pack)};
    if (params.warp_is_a_box) params.o = sm90::map_of_warps(problem.o, pack);
    const int tiles = pass.schedule().tiles;
    Launch what = launch_of(kernel, problem.dtype, std::min(tiles, card.sms * config.ctas_per_sm));
    if (tiles > what.ctas) params.tile_counter = counters.zeroed(workspace, stream);
    pass.run(workspace, stream,
             [&](const TileSchedule& schedule, const Pattern& pattern, const ForwardOutput& out) {
               params.schedule = schedule;
               params.pattern = pattern;
               params.out = out;
               if (config.prepared)
                 transpose_values(problem, static_cast<int>(transposed.head_dim), transposed.tensor.data,
                                  stream);
               what.dependent = config.prepared || pattern.segments.any();
               launch(what, &params, stream);
             });
  };
  return {full_name(kernel) + describe_spread(tiling), layout.bytes(), launch_all};
}

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const std::vector<const Kernel*> kernels = tightest_kernels<ForwardConfig>(
      problem, card, [&](const Kernel& kernel) { return is_wanted(problem, kernel); });
  if (kernels.empty()) return std::nullopt;
  std::vector<double> times(kernels.size());
  std::ranges::transform(kernels, times.begin(),
                         [&](const Kernel* kernel) { return estimate_time(problem, card, kernel->config); });
  return plan_on_fp8_cores(problem, card, *kernels[std::ranges::min_element(times) - times.begin()]);
}

}  // namespace attnbench::kernels::fp8
