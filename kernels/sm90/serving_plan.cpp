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

template <typename Config>
Plan plan_with(const CompiledKernel<Config>& kernel, int warpgroups, int block_keys, const Problem& problem,
               const Card& card) {
  constexpr bool kHasMaps = std::is_same_v<Config, ServingConfig>;  // of Q and V
  const int box_keys = choose_box_keys(problem, block_keys);
  WorkspaceLayout layout;
  const serving::Pass pass(problem, card,
                           {.groups = warpgroups,
                            .group_rows = kWarpgroupRows,
                            .block_keys = block_keys,
                            .key_alignment = is_paged(problem) ? std::max(box_keys, 1) : 1,
                            .ctas = card.sms,
                            .values_are_keys = !kHasMaps},
                           layout);
  Launch what = launch_of(kernel, problem.dtype, card.sms);
  what.dependent = true;
  const auto launch_all = [=](std::byte* workspace, cudaStream_t stream) {
    ServingParams params{};
    params.box_keys = box_keys;
    if (box_keys != 0) params.kv_map[kK] = tensor_map(problem.k, box_keys);
    if constexpr (kHasMaps) {
      if (box_keys != 0) params.kv_map[kV] = tensor_map(problem.v, box_keys);
      params.q_map = tensor_map(problem.q, pass.shape().group_tokens, pass.shape().pack.value());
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
  if (const auto* kernel = tightest_kernel<ServingConfig>(problem, card, usable))
    return plan_with(*kernel, kernel->config.warpgroups, kernel->config.block_keys, problem, card);
  const auto* kernel = problem.mla ? tightest_kernel<mla::DecodeConfig>(problem, card, usable) : nullptr;
  if (kernel == nullptr) return std::nullopt;
  return plan_with(*kernel, 1, mla::kBlockKeys, problem, card);
}

}  // namespace attnbench::kernels::sm90
