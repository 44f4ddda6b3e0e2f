// Picks a Hopper kernel for a serving batch, MLA's among them, and launches it.
#include <numeric>

#include "fp8/decode_params.hpp"
#include "fp8/pair_map.hpp"
#include "fp8/serving_params.hpp"
#include "geometry/swizzle.hpp"
#include "mla/decode_params.hpp"
#include "plan/families.hpp"
#include "serving/pass.hpp"
#include "sm90/launch.hpp"
#include "sm90/serving_params.hpp"

namespace attnbench::kernels::sm90 {
namespace {

// The keys that one TMA box takes, or 0 to gather them. They divide a block. A box in pages is a power of
// two, so that a tile can start at a multiple of it.
int choose_box_keys(const Problem& problem, int block_keys) {
  constexpr int kLeastBoxKeys = 8;
  if (!is_paged(problem)) {
    int box_keys = kWarpgroupRows;
    while (block_keys % box_keys != 0) box_keys -= kLeastBoxKeys;
    return box_keys;
  }
  const auto box_keys = static_cast<int>(std::gcd(problem.page_size, block_keys & -block_keys));
  return box_keys >= kLeastBoxKeys ? box_keys : 0;
}

template <typename Config>
constexpr bool stages_output(const Config& config) {
  if constexpr (std::is_same_v<Config, ServingConfig>) return config.staged_columns > 0;
  return std::is_same_v<Config, fp8::ServingConfig>;
}

// A cluster of CTAs is one to `shape`.
template <typename Config>
Plan plan_with(const CompiledKernel<Config>& kernel, serving::KernelShape shape, const Problem& problem,
               const Card& card, int cluster_ctas = 1) {
  const int box_keys = choose_box_keys(problem, shape.block_keys);
  shape.key_alignment = is_paged(problem) ? std::max(box_keys, 1) : 1;
  WorkspaceLayout layout;
  const serving::Pass pass(problem, card, shape, layout);
  Launch what = launch_of(kernel, problem.dtype, shape.ctas * cluster_ctas);
  what.cluster_ctas = cluster_ctas;
  const auto launch_all = [=, config = kernel.config](std::byte* workspace, cudaStream_t stream) {
    ServingParams params{};
    params.box_keys = box_keys;
    params.quantised_q = problem.dtype == Dtype::kE4m3;
    const auto map = [&](const TensorView& cache, int columns) {
      const int box_columns = landed_columns(columns, static_cast<int>(element_bytes(cache.dtype)));
      return box_keys != 0 ? tensor_map(cache, box_keys, 1, box_columns) : CUtensorMap{};
    };
    params.kv_map[kK] = map(problem.k, config.head_dim);
    if (!shape.values_are_keys) params.kv_map[kV] = map(problem.v, config.value_dim);
    const int tokens = pass.shape().group_tokens.value();
    const int pack = pass.shape().pack.value();
    if constexpr (std::is_same_v<Config, ServingConfig>) params.q_map = tensor_map(problem.q, tokens, pack);
    if constexpr (std::is_same_v<Config, fp8::ServingConfig>)
      params.q_map = fp8::map_of_pairs(problem.q, tokens, config.head_dim, pack);
    params.warp_is_a_box = stages_output(config) && warp_is_a_box(pack);
    if (params.warp_is_a_box) params.o_map = map_of_warps(problem.o, pack);
    pass.run(workspace, stream, [&](const serving::Params& common) {
      static_cast<serving::Params&>(params) = common;
      launch(what, &params, stream);
    });
  };
  return {full_name(kernel) + pass.describe() + (box_keys == 0 ? "/gather" : ""), layout.bytes(), launch_all};
}

// Of a mean request, for each KV head.
int64_t count_rows(const Problem& problem) {
  return ceil_div(problem.seq, std::max<int64_t>(problem.sequences, 1)) * problem.group();
}

// The host cannot see a prefill among decodes, which narrow tiles would slow. One is unlikely where the
// requests can be equally long, and as short as a speculative decode.
bool seems_all_decodes(const Problem& problem) {
  constexpr int kMostQueries = 5;
  return !is_packed(problem) || problem.seq <= problem.sequences ||
         (problem.seq % problem.sequences == 0 && problem.seq <= kMostQueries * problem.sequences);
}

// The first that holds a request's rows. MLA, or a named variant, can take the tallest instead.
const CompiledKernel<fp8::DecodeConfig>* choose_decode(const Problem& problem, const Card& card) {
  const bool wide = problem.head_dim > kMaxHeadDim;
  const auto kernels = tightest_kernels<fp8::DecodeConfig>(problem, card, [&](const auto& candidate) {
    const bool suits = wide || (seems_all_decodes(problem) && count_rows(problem) <= candidate.config.rows);
    return candidate.config.mla == wide && is_wanted(problem, candidate, suits);
  });
  if (kernels.empty()) return nullptr;
  const auto holding = std::ranges::find_if(
      kernels, [&](const auto* kernel) { return kernel->config.rows >= count_rows(problem); });
  return holding != kernels.end() ? *holding : kernels.back();
}

Plan plan_decode(const CompiledKernel<fp8::DecodeConfig>& kernel, const Problem& problem, const Card& card) {
  constexpr int kPacedRows = 96;  // widening sets the pace, whatever the rows
  const fp8::DecodeConfig& config = kernel.config;
  return plan_with(kernel,
                   {.groups = 1,
                    .group_rows = config.rows,
                    .block_keys = fp8::kDecodeKeys,
                    .ctas = card.sms * config.ctas_per_sm,
                    .values_are_keys = config.mla,
                    .paced_rows = kPacedRows},
                   problem, card);
}

const CompiledKernel<ServingConfig>* choose_serving(const Problem& problem, const Card& card) {
  return tightest_kernel<ServingConfig>(problem, card, [&](const auto& candidate) {
    return candidate.config.quantised == problem.quantised_kv &&
           is_wanted(problem, candidate, !candidate.config.tall || count_rows(problem) > 8 * kWarpgroupRows);
  });
}

const CompiledKernel<fp8::ServingConfig>* choose_fp8_serving(const Problem& problem, const Card& card) {
  return tightest_kernel<fp8::ServingConfig>(
      problem, card, [&](const auto& candidate) { return is_wanted(problem, candidate); });
}

template <typename Config>
Plan plan_requests(const CompiledKernel<Config>& kernel, const Problem& problem, const Card& card) {
  constexpr double kFp8Gain = 1.4;
  const int rows = kernel.config.warpgroups * kWarpgroupRows;
  return plan_with(kernel,
                   {.groups = kernel.config.warpgroups,
                    .group_rows = kWarpgroupRows,
                    .block_keys = kernel.config.block_keys,
                    .ctas = card.sms,
                    .paced_rows = problem.dtype == Dtype::kE4m3 ? static_cast<int>(rows / kFp8Gain) : rows},
                   problem, card);
}

std::optional<Plan> plan_mla(const Problem& problem, const Card& card) {
  if (!problem.mla || problem.quantised_kv) return std::nullopt;
  // Two CTAs that read the same keys apart are bound by L2.
  const auto* kernel = tightest_kernel<mla::DecodeConfig>(problem, card, [&](const auto& candidate) {
    const bool pairs = candidate.config.ctas > 1;
    return (!pairs || choose_box_keys(problem, mla::kBlockKeys) != 0) &&
           is_wanted(problem, candidate, !pairs || count_rows(problem) > kWarpgroupRows);
  });
  if (kernel == nullptr) return std::nullopt;
  const int cluster_ctas = kernel->config.ctas;
  return plan_with(*kernel,
                   {.groups = 1,
                    .group_rows = cluster_ctas * kWarpgroupRows,
                    .block_keys = mla::kBlockKeys,
                    .ctas = card.sms / cluster_ctas,
                    .values_are_keys = true},
                   problem, card, cluster_ctas);
}

// `general` may be null.
template <typename Config>
std::optional<Plan> plan_best(const CompiledKernel<Config>* general, const Problem& problem,
                              const Card& card) {
  const auto* decode = problem.k.dtype == Dtype::kE4m3 ? choose_decode(problem, card) : nullptr;
  // Padding the heads would cost the decode kernel its lead.
  if (decode != nullptr && (general == nullptr || general->config.head_dim >= decode->config.head_dim))
    return plan_decode(*decode, problem, card);
  if (general != nullptr) return plan_requests(*general, problem, card);
  return plan_mla(problem, card);
}

}  // namespace

std::optional<Plan> plan_serving(const Problem& problem, const Card& card) {
  return problem.dtype == Dtype::kE4m3 ? plan_best(choose_fp8_serving(problem, card), problem, card)
                                       : plan_best(choose_serving(problem, card), problem, card);
}

}  // namespace attnbench::kernels::sm90
