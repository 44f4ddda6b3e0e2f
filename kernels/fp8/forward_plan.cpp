// Plans a forward pass whose Q, K and V are all in e4m3, and launches it.
#include <algorithm>
#include <cmath>

#include "fp8/forward_params.hpp"
#include "fp8/key_order.hpp"
#include "fp8/prepare.hpp"
#include "geometry/swizzle.hpp"
#include "plan/families.hpp"
#include "plan/tile_counters.hpp"
#include "plan/tiling.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::fp8 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

CUtensorMap map_of_pairs(const TensorView& view, int box_rows, int tile_columns) {
  const attnbench_tensor& bytes = view.tensor;
  return sm90::tensor_map(
      {{bytes.data, bytes.batch_stride / 2, bytes.head_stride / 2, bytes.token_stride / 2},
       Dtype::kF16,
       view.batch,
       view.heads,
       view.tokens,
       view.head_dim / 2},
      box_rows, 1, box_pairs(tile_columns));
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

bool has_scales_by_sequence(const Problem& problem) {
  const auto differs = [](const attnbench_scale& scale) {
    return scale.data != nullptr && scale.sequence_stride != 0;
  };
  return problem.sequences > 1 &&
         (differs(problem.q_scale) || differs(problem.k_scale) || differs(problem.v_scale));
}

Plan plan_on_fp8_cores(const Problem& problem, const Card& card, const Kernel& kernel) {
  const ForwardConfig& config = kernel.config;
  Tiling tiling = fit_to_mask(problem, pattern_of(problem), {config.warpgroups, kWarpgroupRows},
                              config.block_keys, card.sms);
  tiling.column_alignment = kKeyGroup;
  WorkspaceLayout layout;
  const TileCounters counters(layout);
  const size_t values =
      layout.add<uint8_t>(problem.batch * transposed_values(problem, nullptr).tensor.batch_stride);
  const ForwardPass pass(problem, tiling, true, layout);

  const auto launch_all = [=](std::byte* workspace, cudaStream_t stream) {
    const TensorView v = transposed_values(problem, workspace + values);
    ForwardParams params{.q = map_of_pairs(problem.q, kWarpgroupRows, config.head_dim),
                         .k = map_of_pairs(problem.k, config.block_keys, config.head_dim),
                         .transposed_v = map_of_pairs(v, config.value_dim, config.block_keys),
                         .o = sm90::tensor_map(problem.o, kWarpRows),
                         .q_scale = problem.q_scale,
                         .k_scale = problem.k_scale,
                         .v_scale = problem.v_scale,
                         .scales_by_sequence = has_scales_by_sequence(problem)};
    Launch what = launch_of(kernel, problem.dtype, std::min(pass.schedule().tiles, card.sms));
    what.dependent = true;
    if (pass.schedule().tiles > what.ctas) params.tile_counter = counters.zeroed(workspace, stream);
    pass.run(workspace, stream,
             [&](const TileSchedule& schedule, const Pattern& pattern, const ForwardOutput& out) {
               params.schedule = schedule;
               params.pattern = pattern;
               params.out = out;
               transpose_values(problem, static_cast<int>(v.head_dim), v.tensor.data, stream);
               launch(what, &params, stream);
             });
  };
  return {full_name(kernel), layout.bytes(), launch_all};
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

// Few queries wait for memory, and would take longer to transpose V than to use it.
bool suits_fp8_cores(const Problem& problem, const Card& card) {
  constexpr int64_t kLong = 1024;
  const int64_t sequences = std::max<int64_t>(problem.sequences, 1);
  const int64_t queries = problem.seq / sequences;
  if (has_cached_keys(problem)) return false;  // the mean may hide decodes
  if (problem.seq_kv / sequences < kLong) return queries > kWarpRows || problem.seq == problem.seq_kv;
  const bool fills_card = count_query_tiles(problem, {2, kWarpgroupRows}) >= card.sms / 2;
  return fills_card && queries > kWarpgroupRows && queries * problem.group() > int64_t{4} * kWarpgroupRows;
}

// Tiles of one length run in whole waves.
double estimate_time(const Problem& problem, const Card& card, const ForwardConfig& config) {
  const double waves =
      static_cast<double>(count_query_tiles(problem, {config.warpgroups, kWarpgroupRows})) / card.sms;
  const bool even = !problem.causal && !is_packed(problem);
  return config.tile_time * (even ? std::ceil(waves) : std::max(waves, 1.0));
}

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const bool plain = !is_paged(problem) && problem.softcap == 0 && !problem.sinks;
  const auto usable = [&](const Kernel& kernel) {
    return plain &&
           (problem.variant.empty() ? suits_fp8_cores(problem, card) : kernel.name == problem.variant);
  };
  const std::vector<const Kernel*> kernels = tightest_kernels<ForwardConfig>(problem, card, usable);
  if (kernels.empty()) return plan_served(problem, card);
  const auto time = [&](const Kernel* kernel) { return estimate_time(problem, card, kernel->config); };
  return plan_on_fp8_cores(problem, card, **std::ranges::min_element(kernels, {}, time));
}

}  // namespace attnbench::kernels::fp8
