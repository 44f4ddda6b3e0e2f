// Picks a portable forward kernel and its tiling for a problem, and launches it.
#include <algorithm>

#include "plan/families.hpp"
#include "plan/tiling.hpp"
#include "sm80/forward_params.hpp"

namespace attnbench::kernels::sm80 {
namespace {

// A split of fewer keys saves less than the merge costs.
constexpr int kLeastSplitKeys = 256;

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const auto kernels =
      fullest(tightest_kernels<ForwardConfig>(problem, card, [](const auto&) { return true; }), card);
  if (kernels.empty()) return std::nullopt;
  // The list has the fastest first. If none fills the card, the one with the most tiles comes nearest.
  const auto* kernel = *std::ranges::max_element(kernels, {}, [&](const auto* candidate) {
    return std::min<int64_t>(count_query_tiles(problem, candidate->config.shape.tiling()), card.sms);
  });
  const Shape& shape = kernel->config.shape;
  const int ctas = ctas_at_once(*kernel, card);
  Tiling tiling = fit_to_mask(problem, pattern_of(problem), shape.tiling(), shape.block_width, ctas);
  if (kernel->config.features == 0) tiling = spread(problem, tiling, ctas, kLeastSplitKeys);

  WorkspaceLayout layout;
  const ForwardPass pass(problem, tiling, false, layout);
  const auto launch_all = [=](std::byte* workspace, cudaStream_t stream) {
    pass.run(workspace, stream,
             [&](const TileSchedule& schedule, const Pattern& pattern, const ForwardOutput& out) {
               const ForwardParams params{problem.q.tensor,
                                          problem.k.tensor,
                                          problem.v.tensor,
                                          schedule,
                                          pattern,
                                          out,
                                          static_cast<int>(problem.head_dim)};
               launch(launch_of(*kernel, problem.dtype, schedule.tiles), &params, stream);
             });
  };
  return Plan{"sm80/" + full_name(*kernel) + describe_spread(tiling), layout.bytes(), launch_all};
}

}  // namespace attnbench::kernels::sm80
