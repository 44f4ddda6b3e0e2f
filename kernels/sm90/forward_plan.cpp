// Plans the Hopper forward kernel that was chosen for a problem, and launches it.
#include <algorithm>

#include "plan/families.hpp"
#include "plan/tiling.hpp"
#include "sm90/forward_choice.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::sm90 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

// Whether all the tiles that read a block of K and V do so at about the same moment. Such blocks load faster
// if they are to leave L2 first. But short tiles fall out of step, and then read them from memory again.
bool kv_leaves_l2_first(const Problem& problem, const TileSchedule& schedule) {
  constexpr int kShortKeys = 256;
  if (schedule.splits.value() > 1) return true;
  const Pattern pattern = pattern_of(problem);
  if (pattern.segments.packed() || pattern.segments.chunk != 0 || pattern.features() != 0) return false;
  const int seen_by_all = pattern.seen_by_all({0, pattern.band.rows}).size();
  // Rows that end inside a 32-byte sector gain much more, however often they are read.
  if (seen_by_all == pattern.band.columns && problem.head_dim % 16 != 0) return true;
  if (schedule.section_slices.value() > 1) return false;
  const bool equally_long = seen_by_all >= 0.95 * pattern.band.seen_by(pattern.band.rows - 1).size();
  const int64_t kv_bytes =
      problem.seq_kv * (problem.head_dim + problem.value_dim()) * element_bytes(problem.dtype);
  const bool read_once = schedule.slice_tiles.value() == 1 && schedule.pack.value() == problem.group();
  return problem.seq_kv > kShortKeys && (read_once || (equally_long && kv_bytes <= kL2Bytes / 2));
}

void run(const Problem& problem, const Card& card, const Kernel& kernel, const ForwardPass& pass,
         const BoundedKeysSpace& bounded, size_t spare_counter, std::byte* workspace, cudaStream_t stream) {
  ForwardParams params{};
  params.schedule = pass.schedule();
  params.q = tensor_map(problem.q, params.schedule.group_tokens, params.schedule.pack.value());
  params.kv[kK] = tensor_map(problem.k, kernel.config.block_keys);
  params.kv[kV] = tensor_map(problem.v, kernel.config.block_keys);
  if (kernel.config.staged_columns > 0) params.staged_o = tensor_map(problem.o, kWarpRows);
  params.bounded = bounded.build(problem, params.kv[kK], params.kv[kV], workspace, stream);
  params.unmapped = {problem.q.tensor, problem.k.tensor, problem.v.tensor,
                     static_cast<int>(problem.head_dim)};
  params.kv_leaves_l2_first = kv_leaves_l2_first(problem, params.schedule);

  // Decode tiles run in equal waves: then neighbouring heads stay in step, and read whole DRAM pages
  // together.
  const int tiles = params.schedule.tiles;
  const int most_ctas = card.sms * kernel.config.ctas_per_sm;
  const int ctas =
      kernel.config.decode ? ceil_div(tiles, ceil_div(tiles, most_ctas)) : std::min(tiles, most_ctas);
  if (tiles > ctas)
    params.tile_counter = zeroed_tile_counter(at_offset<unsigned>(workspace, spare_counter), stream);
  pass.run(workspace, stream,
           [&](const TileSchedule& schedule, const Pattern& pattern, const ForwardOutput& out) {
             params.schedule = schedule;
             params.pattern = pattern;
             params.out = out;
             Launch what = launch_of(kernel, problem.dtype, ctas);
             what.dependent = pattern.segments.any();
             launch(what, &params, stream);
           });
}

}  // namespace

std::optional<Plan> plan_forward(const Problem& problem, const Card& card) {
  const ForwardChoice choice = choose_forward(problem, card);
  const Kernel* kernel = choice.kernel;
  if (kernel == nullptr) return std::nullopt;
  WorkspaceLayout layout;
  const size_t counter = layout.add<unsigned>(1);
  const BoundedKeysSpace bounded(problem, layout);
  const ForwardPass pass(problem, choice.tiling, true, layout);
  return Plan{full_name(*kernel) + describe_spread(choice.tiling), layout.bytes(),
              [=](std::byte* workspace, cudaStream_t stream) {
                run(problem, card, *kernel, pass, bounded, counter, workspace, stream);
              }};
}

}  // namespace attnbench::kernels::sm90
