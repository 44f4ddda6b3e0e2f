// Plans a forward pass whose Q, K and V are all in e4m3, and launches it.
#include <algorithm>
#include <bit>

#include "fp8/forward_params.hpp"
#include "fp8/prepare.hpp"
#include "fp8/value_order.hpp"
#include "plan/families.hpp"
#include "plan/tile_counters.hpp"
#include "plan/tile_time.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::fp8 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

CUtensorMap map_of_pairs(const TensorView& view, int box_rows, int tile_columns, int box_heads = 1) {
  const attnbench_tensor& bytes = view.tensor;
  return sm90::tensor_map(
      {{bytes.data, bytes.batch_stride / 2, bytes.head_stride / 2, bytes.token_stride / 2},
       Dtype::kF16,
       view.batch,
       view.heads,
       view.tokens,
       view.head_dim / 2},
      box_rows, box_heads, box_pairs(tile_columns));
}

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

bool warp_is_a_box(const Tiling& tiling) {
  return std::has_single_bit(static_cast<unsigned>(tiling.pack));
}

Tiling choose_tiling(const Problem& problem, const Card& card, const ForwardConfig& config) {
  Tiling tiling = fit_to_mask(problem, pattern_of(problem), {config.warpgroups, kWarpgroupRows},
                              config.block_keys, card.sms);
  if (!config.prepared) return spread(problem, tiling, card.sms * config.ctas_per_sm, kLeastTileSplitKeys);
  tiling.column_alignment = kKeyGroup;
  const Tiling packed = spread(problem, tiling, 1, kLeastTileSplitKeys);
  return warp_is_a_box(packed) ? packed : tiling;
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
                         .warp_is_a_box = warp_is_a_box(tiling)};
    if (params.warp_is_a_box)
      params.o = sm90::tensor_map(problem.o, ceil_div(kWarpRows, pack), std::min(pack, kWarpRows));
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

// The same problem with Q in bf16, as dense [batch, seq, heads, head_dim] at `data`.
Problem with_wide_queries(Problem problem, void* data) {
  problem.dtype = problem.q.dtype = Dtype::kBf16;
  problem.quantised_kv = true;
  const int64_t token = problem.heads * problem.head_dim;
  problem.q.tensor = {data, problem.seq * token, problem.head_dim, token};
  return problem;
}

std::optional<Plan> plan_served(const Problem& problem, const Card& card) {
  const std::optional<Plan> served = sm90::plan_serving(with_wide_queries(problem, nullptr), card);
  if (!served) return std::nullopt;
  WorkspaceLayout layout;
  layout.add<std::byte>(static_cast<int64_t>(served->workspace_bytes));
  const size_t queries = layout.add<uint16_t>(problem.query_rows() * problem.head_dim);
  return Plan{served->variant, layout.bytes(), [=](std::byte* workspace, cudaStream_t stream) {
                const Problem wide = with_wide_queries(problem, workspace + queries);
                widen(problem.q, wide.q.tensor, stream);
                sm90::plan_serving(wide, card).value().launch(workspace, stream);
              }};
}

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const auto usable = [&](const Kernel& kernel) {
    return !is_paged(problem) && is_wanted(problem, kernel, !has_cached_keys(problem));
  };
  const std::vector<const Kernel*> kernels = tightest_kernels<ForwardConfig>(problem, card, usable);
  if (kernels.empty()) return plan_served(problem, card);
  std::vector<double> times(kernels.size());
  std::ranges::transform(kernels, times.begin(),
                         [&](const Kernel* kernel) { return estimate_time(problem, card, kernel->config); });
  return plan_on_fp8_cores(problem, card, *kernels[std::ranges::min_element(times) - times.begin()]);
}

}  // namespace attnbench::kernels::fp8
