// Picks the portable backward kernels for a problem, and launches them.
#include <algorithm>

#include "plan/backward.hpp"
#include "plan/families.hpp"
#include "plan/tiling.hpp"
#include "sm80/backward_params.hpp"

namespace attnbench::kernels::sm80 {
namespace {

using Kernel = CompiledKernel<BackwardConfig>;

BackwardTiles tiles_of(const Kernel& kernel, const Card& card) {
  const Gradients gradients = kernel.config.gradients;
  return {.makes_dq = gradients == Gradients::kDq || kernel.config.adds_dq,
          .makes_dk = gradients == Gradients::kDkDv || gradients == Gradients::kDk,
          .makes_dv = gradients == Gradients::kDkDv || gradients == Gradients::kDv,
          .tiling = kernel.config.shape.tiling(),
          .block_width = kernel.config.shape.block_width,
          .ctas_at_once = ctas_at_once(kernel, card)};
}

void run(const Problem& problem, const Kernel& kernel, const BackwardWork& work, cudaStream_t stream) {
  const bool queries_resident = kernel.config.gradients == Gradients::kDq;
  const TensorPair queries{problem.q.tensor, problem.d_o.tensor};
  const TensorPair keys{problem.k.tensor, problem.v.tensor};
  const BackwardParams params{queries_resident ? queries : keys, queries_resident ? keys : queries, work};
  launch(launch_of(kernel, problem.dtype, work.schedule.tiles), &params, stream);
}

// Empty if the card lacks one of the kernels.
std::vector<const Kernel*> choose_kernels(const Problem& problem, const Card& card, bool sums_dq) {
  const auto making = [&](Gradients gradients, bool adds_dq) {
    const auto found =
        fullest(tightest_kernels<BackwardConfig>(problem, card,
                                                 [&](const Kernel& kernel) {
                                                   return kernel.config.gradients == gradients &&
                                                          kernel.config.adds_dq == adds_dq;
                                                 }),
                card);
    return found.empty() ? nullptr : found.front();
  };
  std::vector<const Kernel*> kernels{making(Gradients::kDkDv, sums_dq)};
  if (!sums_dq) {
    if (kernels.front() == nullptr) kernels = {making(Gradients::kDk, false), making(Gradients::kDv, false)};
    kernels.push_back(making(Gradients::kDq, false));
  }
  if (std::ranges::count(kernels, nullptr) > 0) kernels.clear();
  return kernels;
}

}  // namespace

std::optional<Plan> plan_backward(const Problem& problem, const Card& card) {
  std::vector<const Kernel*> kernels;
  if (!problem.deterministic) kernels = choose_kernels(problem, card, true);
  if (kernels.empty()) kernels = choose_kernels(problem, card, false);
  if (kernels.empty()) return std::nullopt;
  std::vector<BackwardTiles> tiles;
  for (const Kernel* kernel : kernels) tiles.push_back(tiles_of(*kernel, card));
  WorkspaceLayout layout;
  const BackwardPass pass(problem, tiles, false, layout);
  return Plan{"sm80/" + full_names(kernels) + pass.describe_parts(), layout.bytes(),
              [=](std::byte* workspace, cudaStream_t stream) {
                pass.run(workspace, stream, [&](size_t i, const BackwardWork& work) {
                  run(problem, *kernels[i], work, stream);
                });
              }};
}

}  // namespace attnbench::kernels::sm80
