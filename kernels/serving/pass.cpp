#include "serving/pass.hpp"

#include <algorithm>

#include "plan/tiling.hpp"

namespace attnbench::kernels::serving {
namespace {

// A split of fewer keys saves less than its merge costs.
constexpr int kLeastSplitKeys = 256;

constexpr int64_t kMostRows = 1 << 28;  // so that an int counts their tickets

int count_slots(const Problem& problem, const KernelShape& kernel, const Tiler& tiler) {
  const int64_t most_splits = ceil_div(tiler.requests.most_keys, kLeastSplitKeys);
  if (most_splits == 1) return 0;
  const int most = kSlotWaves * kernel.ctas * kernel.groups * kernel.group_rows;
  return static_cast<int>(
      std::min<int64_t>(most, std::min<int64_t>(problem.query_rows(), most) * most_splits));
}

Costs estimate_costs(const Problem& problem, const KernelShape& kernel) {
  // An H100's. Other cards multiply more slowly, but not by so much that another balance would pay.
  constexpr double kFlopsAByte = 240;
  // In the time of so many keys.
  constexpr float kTileKeys = 160;
  constexpr float kSplitKeys = 256;
  const int64_t channels = problem.head_dim + problem.value_dim();
  const int64_t stored = kernel.values_are_keys ? problem.head_dim : channels;
  const auto bytes = static_cast<double>(stored * element_bytes(problem.k.dtype));
  const double flops = 2.0 * kernel.paced_rows * static_cast<double>(channels);
  const auto block_keys = static_cast<float>(kernel.block_keys);
  const auto memory_block = static_cast<float>(std::max(kFlopsAByte * bytes / flops, 1.0));
  constexpr float kHeadroom = 1.15F;
  return {.ctas = static_cast<float>(kernel.ctas),
          .memory_block = memory_block,
          .saturating = std::min(kHeadroom / memory_block, 1.F),
          .tile = kTileKeys / block_keys,
          .split = kSplitKeys / block_keys,
          .least_split = kLeastSplitKeys / block_keys};
}

}  // namespace

Pass::Pass(const Problem& problem, const Card& card, const KernelShape& kernel, WorkspaceLayout& layout)
    : problem_(problem),
      card_(card),
      kernel_(kernel),
      tiler_(make_tiler(problem, kernel.groups, kernel.group_rows, kernel.block_keys, kernel.key_alignment,
                        kernel.ctas)),
      slots_(count_slots(problem, kernel, tiler_)),
      counters_(layout),
      plans_(layout.add<RequestPlan>(tiler_.requests.count)),
      ends_(layout.add<int>(int64_t{kBounds + 1} * tiler_.requests.count)),
      split_o_(layout.add<float>(slots_ * problem.value_dim())),
      split_state_(layout.add<float>(int64_t{2} * slots_)) {
  static_assert(kBounds <= kTileCounters);
  if (problem.query_rows() > kMostRows)
    throw Unsupported("a serving batch's queries times heads are above 2^28");
}

std::string Pass::describe() const {
  return describe_spread(
      {.groups = kernel_.groups, .group_rows = kernel_.group_rows, .pack = shape().pack.value()});
}

void Pass::run(std::byte* workspace, cudaStream_t stream,
               const std::function<void(const Params&)>& launch_kernel) const {
  int* ends = at_offset<int>(workspace, ends_);
  const int64_t count = tiler_.requests.count;
  const Params params{.schedule = {.tiler = tiler_,
                                   .costs = estimate_costs(problem_, kernel_),
                                   .ctas = kernel_.ctas,
                                   .slots = slots_,
                                   .counters = counters_.zeroed(workspace, stream),
                                   .plans = at_offset<RequestPlan>(workspace, plans_),
                                   .ticket_ends = {ends, ends + count},
                                   .split_row_ends = ends + kBounds * count,
                                   .q_scale = problem_.q_scale,
                                   .k_scale = problem_.k_scale,
                                   .v_scale = problem_.v_scale},
                      .pages = page_lookup(problem_),
                      .q = problem_.q.tensor,
                      .kv = {{problem_.k.tensor, static_cast<int>(problem_.head_dim)},
                             {problem_.v.tensor, static_cast<int>(problem_.value_dim())}},
                      .out = forward_output(problem_, at_offset<float>(workspace, split_o_),
                                            at_offset<float>(workspace, split_state_), 0)};
  launch_kernel(params);
  constexpr int kMergeCtasAnSm = 2;
  merge(params, problem_.o.dtype, kMergeCtasAnSm * card_.sms, card_.capability >= 90, stream);
}

}  // namespace attnbench::kernels::serving
