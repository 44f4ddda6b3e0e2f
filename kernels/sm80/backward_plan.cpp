// Picks the portable backward kernels for a problem, and launches them.
#include <algorithm>

#include "api/families.hpp"
#include "api/tiling.hpp"
#include "common/gradient_rows.hpp"
#include "sm80/backward_params.hpp"

namespace attnbench::kernels::sm80 {
namespace {

using Kernel = CompiledKernel<BackwardConfig>;

void run(const Problem& problem, const Card& card, const Kernel& kernel, const GradientBuffers& buffers,
         cudaStream_t stream) {
  const attnbench_params& given = problem.params;
  const Shape& shape = kernel.config.shape;
  const Tiling tiling =
      fit_to_mask(problem, shape.tiling(), shape.block_width, shape.resident_blocks(card.multiprocessors));
  const bool keeps_queries = kernel.config.makes == Makes::kDq;
  const TensorPair queries{given.q, given.d_o};
  const TensorPair keys{given.k, given.v};
  const BackwardParams params{.kept = keeps_queries ? queries : keys,
                              .streamed = keeps_queries ? keys : queries,
                              .schedule = keeps_queries ? schedule_queries(problem, tiling)
                                                        : schedule_keys(problem, tiling, shape.block_width),
                              .pattern = keeps_queries ? problem.pattern : problem.pattern.transposed(),
                              .buffers = buffers,
                              .score_gradient = keeps_queries ? given.d_q : given.d_k,
                              .d_v = given.d_v,
                              .heads = problem.heads,
                              .members = keeps_queries ? 1 : problem.group(),
                              .head_dim = problem.head_dim,
                              .scale = problem.scale,
                              .scale_log2 = problem.scale_log2};
  launch(launch_of(kernel, problem.dtype, params.schedule.tiles), &params, stream);
}

// Empty if the card lacks one of the kernels.
std::vector<const Kernel*> choose_kernels(const Problem& problem, const Card& card, bool sums_dq) {
  const auto making = [&](Makes makes, bool adds_dq) -> const Kernel* {
    const auto kernels = tightest_kernels<BackwardConfig>(problem, card, [&](const BackwardConfig& config) {
      return config.makes == makes && config.adds_dq == adds_dq;
    });
    return kernels.empty() ? nullptr : kernels.front();
  };
  const bool wide = making(Makes::kDkDv, false) == nullptr;
  std::vector<const Kernel*> kernels{making(wide ? Makes::kDk : Makes::kDkDv, sums_dq)};
  if (wide) kernels.push_back(making(Makes::kDv, false));
  if (!sums_dq) kernels.push_back(making(Makes::kDq, false));
  if (std::ranges::count(kernels, nullptr) > 0) kernels.clear();
  return kernels;
}

}  // namespace

std::optional<Plan> plan_backward(const Problem& problem, const Card& card) {
  const bool sums_dq = problem.params.deterministic == 0 && !choose_kernels(problem, card, true).empty();
  const std::vector<const Kernel*> kernels = choose_kernels(problem, card, sums_dq);
  if (kernels.empty()) return std::nullopt;
  const GradientWorkspace layout(problem, sums_dq);
  return Plan{"sm80/" + full_names(kernels), layout.bytes(), [=](std::byte* workspace, cudaStream_t stream) {
                const GradientBuffers buffers = layout.buffers(workspace);
                prepare_rows(problem, buffers, layout.tile_counters(workspace), stream);
                for (const Kernel* kernel : kernels) run(problem, card, *kernel, buffers, stream);
                if (sums_dq) finish_dq(problem, buffers, 1, stream);
              }};
}

}  // namespace attnbench::kernels::sm80
