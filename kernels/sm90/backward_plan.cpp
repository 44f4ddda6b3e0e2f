// Picks the Hopper backward kernels for a problem, and launches them.
#include <algorithm>

#include "geometry/swizzle.hpp"
#include "plan/backward.hpp"
#include "plan/families.hpp"
#include "plan/tiling.hpp"
#include "sm90/backward_params.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::sm90 {
namespace {

using Kernel = CompiledKernel<BackwardConfig>;

// One kernel does five products, but must zero, add to and convert an fp32 dQ. Two kernels do seven, and none
// of that, but each runs dropout's generator. One wins once a query sees about this many keys.
bool prefers_one_kernel(const Problem& problem) {
  const int64_t least_keys = has_dropout(problem) ? 256 : 640 + 4 * problem.head_dim;
  return estimate_lengths(pattern_of(problem), {1, kWarpRows}, kWarpRows).mean >=
         static_cast<double>(least_keys);
}

BackwardTiles tiles_of(const BackwardConfig& config, const Card& card) {
  const bool keys_resident = config.gradients != Gradients::kDq;
  return {.makes_dq = !keys_resident || config.gradients == Gradients::kAll,
          .makes_dk = keys_resident,
          .makes_dv = keys_resident,
          .tiling = {config.row_groups(), kWarpgroupRows},
          .block_width = config.block_width,
          .ctas_at_once = card.sms};
}

// All but the work.
BackwardParams map_tensors(const Problem& problem, const BackwardConfig& config,
                           const BoundedKeysSpace& bounded, std::byte* workspace, cudaStream_t stream) {
  const int rows = config.row_groups() * kWarpgroupRows;
  const bool queries_resident = config.gradients == Gradients::kDq;
  const int query_rows = queries_resident ? rows : config.block_width;
  const int key_rows = queries_resident ? config.block_width : rows;
  const TensorPair queries{tensor_map(problem.q, query_rows), tensor_map(problem.d_o, query_rows)};
  const TensorPair keys{tensor_map(problem.k, key_rows), tensor_map(problem.v, key_rows)};
  return {.resident = queries_resident ? queries : keys,
          .streamed = queries_resident ? keys : queries,
          .o = config.deltas != Deltas::kRead ? tensor_map(problem.o, rows) : CUtensorMap{},
          .bounded = bounded.build(problem, keys.score, keys.dp, workspace, stream)};
}

void run(const Problem& problem, const Card& card, const std::vector<const Kernel*>& kernels,
         const BackwardPass& pass, const std::vector<BoundedKeysSpace>& bounded, std::byte* workspace,
         cudaStream_t stream) {
  std::vector<BackwardParams> params;
  for (size_t i = 0; i < kernels.size(); ++i)
    params.push_back(map_tensors(problem, kernels[i]->config, bounded[i], workspace, stream));
  pass.run(workspace, stream, [&](size_t i, const BackwardWork& work) {
    params[i].work = work;
    params[i].follows_prepare = i == 0;
    Launch what = launch_of(*kernels[i], problem.dtype, std::min(work.schedule.tiles, card.sms));
    what.dependent = true;
    launch(what, &params[i], stream);
  });
}

// In the order in which they run.
std::vector<const Kernel*> choose_kernels(const Problem& problem, const Card& card) {
  const auto tightest = [&](auto wanted) {
    return tightest_kernel<BackwardConfig>(problem, card, [&](const Kernel& kernel) {
      return ((kernel.config.features & kSoftcap) != 0) == (problem.softcap != 0) && wanted(kernel);
    });
  };
  const auto making = [&](Gradients gradients, Gradients or_gradients) {
    return tightest([&](const Kernel& kernel) {
      return kernel.config.gradients == gradients || kernel.config.gradients == or_gradients;
    });
  };
  const Kernel* all = making(Gradients::kAll, Gradients::kAll);
  const Kernel* dq = making(Gradients::kDq, Gradients::kDq);
  const Kernel* dkdv = making(Gradients::kDkDv, Gradients::kDkDvWide);
  if (problem.deterministic || !prefers_one_kernel(problem)) all = nullptr;

  if (!problem.variant.empty()) {
    const Kernel* named = tightest([&](const Kernel& kernel) { return kernel.name == problem.variant; });
    if (named == nullptr) return {};
    all = named->config.gradients == Gradients::kAll ? named : nullptr;
    (named->config.gradients == Gradients::kDq ? dq : dkdv) = named;
    if (all != nullptr && problem.deterministic) {
      throw Unsupported("variant " + std::string(problem.variant) + " adds up dQ in no fixed order");
    }
  }
  // The sums have as many pieces across as the kernel writes.
  if (all != nullptr && slab_count(all->config.head_dim) == slab_count(problem.head_dim)) return {all};
  if (all != nullptr && !problem.variant.empty()) return {};
  if (dq == nullptr || dkdv == nullptr) return {};
  if (dq->config.deltas != Deltas::kRead &&
      gains_by_late_deltas(problem, tiles_of(dq->config, card), tiles_of(dkdv->config, card)))
    return {dq, dkdv};
  return {dkdv, dq};
}

}  // namespace

std::optional<Plan> plan_backward(const Problem& problem, const Card& card) {
  const std::vector<const Kernel*> kernels = choose_kernels(problem, card);
  if (kernels.empty()) return std::nullopt;
  std::vector<BackwardTiles> tiles;
  WorkspaceLayout layout;
  std::vector<BoundedKeysSpace> bounded;
  for (const Kernel* kernel : kernels) {
    tiles.push_back(tiles_of(kernel->config, card));
    bounded.emplace_back(problem, layout);
  }
  tiles.front().makes_deltas = !tiles.front().keys_resident();
  const BackwardPass pass(problem, tiles, true, layout);
  return Plan{full_names(kernels) + pass.describe_parts(), layout.bytes(),
              [=](std::byte* workspace, cudaStream_t stream) {
                run(problem, card, kernels, pass, bounded, workspace, stream);
              }};
}

}  // namespace attnbench::kernels::sm90
