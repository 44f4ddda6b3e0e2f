// Picks a portable serving kernel for a problem, and launches it.
#include <algorithm>

#include "plan/families.hpp"
#include "serving/pass.hpp"
#include "sm80/serving_params.hpp"

namespace attnbench::kernels::sm80 {

std::optional<Plan> plan_serving(const Problem& problem, const Card& card) {
  if (is_quantised(problem)) return std::nullopt;
  const auto kernels =
      fullest(tightest_kernels<ServingConfig>(problem, card, [](const auto&) { return true; }), card);
  if (kernels.empty()) return std::nullopt;
  const auto* kernel = kernels.front();
  const Tiling tiling = kernel->config.shape.tiling();
  const int ctas = ctas_at_once(*kernel, card);
  WorkspaceLayout layout;
  const serving::Pass pass(problem, card,
                           {.groups = tiling.groups,
                            .group_rows = tiling.group_rows,
                            .block_keys = kernel->config.shape.block_width,
                            .ctas = ctas},
                           layout);
  const Launch what = launch_of(*kernel, problem.dtype, ctas);
  return Plan{"sm80/" + full_name(*kernel) + pass.describe(), layout.bytes(),
              [=](std::byte* workspace, cudaStream_t stream) {
                pass.run(workspace, stream,
                         [&](const serving::Params& params) { launch(what, &params, stream); });
              }};
}

}  // namespace attnbench::kernels::sm80
