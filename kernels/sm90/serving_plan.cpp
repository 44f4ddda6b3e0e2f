// Picks a Hopper kernel for a serving batch, MLA's among them, and launches it.
#include <numeric>

#include "geometry/swizzle.hpp"
#include "mla/decode_params.hpp"
#include "plan/families.hpp"
#include "serving/pass.hpp"
#include "sm90/launch.hpp"
#include "sm90/serving_params.hpp"

namespace attnbench::kernels::sm90 {
namespace {

// The keys that one TMA box takes, or 0 to gather them. A box in pages is a power of two, so that a tile can
// start at a multiple of it.
int choose_box_keys(const Problem& problem, int block_keys) {
  constexpr int kLeastBoxKeys = 8;
  if (!is_paged(problem)) return std::min(block_keys, kWarpgroupRows);
  const auto box_keys = static_cast<int>(std::gcd(problem.page_size, block_keys & -block_keys));
  return box_keys >= kLeastBoxKeys ? box_keys : 0;
}

// A cluster of CTAs is one to the schedule.
template <typename Config>
Plan plan_with(const CompiledKernel<Config>& kernel, int warpgroups, int cluster_ctas, int block_keys,
               const Problem& problem, const Card& card) {
  constexpr bool kHasMaps = std::is_same_v<Config, ServingConfig>;  // of Q and V
  const int box_keys = choose_box_keys(problem, block_keys);
  const int clusters = card.sms / cluster_ctas;
  WorkspaceLayout layout;
  const serving::Pass pass(problem, card,
                           {.groups = warpgroups,
                            .group_rows = cluster_ctas * kWarpgroupRows,
                            .block_keys = block_keys,
                            .key_alignment = is_paged(problem) ? std::max(box_keys, 1) : 1,
                            .ctas = clusters,
                            .values_are_keys = !kHasMaps},
                           layout);
  Launch what = launch_of(kernel, problem.dtype, clusters * cluster_ctas);
  what.cluster_ctas = cluster_ctas;
  const auto launch_all = [=, config = kernel.config](std::byte* workspace, cudaStream_t stream) {
    ServingParams params{};
    params.box_keys = box_keys;
    const auto map = [&](const TensorView& cache, int columns) {
      const int box_columns = landed_columns(columns, static_cast<int>(element_bytes(cache.dtype)));
      return box_keys != 0 ? tensor_map(cache, box_keys, 1, box_columns) : CUtensorMap{};
    };
    params.kv_map[kK] = map(problem.k, config.head_dim);
    if constexpr (kHasMaps) {
      params.kv_map[kV] = map(problem.v, config.value_dim);
      params.q_map = tensor_map(problem.q, pass.shape().group_tokens.value(), pass.shape().pack.value());
    }
    pass.run(workspace, stream, [&](const serving::Params& common) {
      static_cast<serving::Params&>(params) = common;
      launch(what, &params, stream);
    });
  };
  return {full_name(kernel) + pass.describe() + (box_keys == 0 ? "/gather" : ""), layout.bytes(), launch_all};
}

}  // namespace

std::optional<Plan> plan_serving(const Problem& problem, const Card& card) {
  const auto usable = [&](const auto& kernel) {
    return kernel.config.quantised == problem.quantised_kv &&
           (problem.variant.empty() || kernel.name == problem.variant);
  };
  const int64_t rows = ceil_div(problem.seq, std::max<int64_t>(problem.sequences, 1)) * problem.group();
  const auto suits = [&](int least_rows) { return rows > least_rows || !problem.variant.empty(); };
  if (const auto* kernel = tightest_kernel<ServingConfig>(problem, card, [&](const auto& candidate) {
        return usable(candidate) && (!candidate.config.tall || suits(8 * kWarpgroupRows));
      }))
    return plan_with(*kernel, kernel->config.warpgroups, 1, kernel->config.block_keys, problem, card);
  if (!problem.mla) return std::nullopt;
  // Two CTAs that read the same keys apart are bound by L2.
  const bool pairs = suits(kWarpgroupRows) && choose_box_keys(problem, mla::kBlockKeys) != 0;
  const auto* kernel = tightest_kernel<mla::DecodeConfig>(problem, card, [&](const auto& candidate) {
    return usable(candidate) && (candidate.config.ctas == 1 || pairs);
  });
  if (kernel == nullptr) return std::nullopt;
  return plan_with(*kernel, 1, kernel->config.ctas, mla::kBlockKeys, problem, card);
}

}  // namespace attnbench::kernels::sm90
