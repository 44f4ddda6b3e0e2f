// Plans the Hopper forward kernel that was chosen for a problem, and launches it.
#include <algorithm>

#include "geometry/swizzle.hpp"
#include "plan/families.hpp"
#include "plan/tile_counters.hpp"
#include "plan/tiling.hpp"
#include "sm90/forward_choice.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::sm90 {
namespace {

using Kernel = CompiledKernel<ForwardConfig>;

// Q is read once. But a head that ends inside a cache line shares it with the next, which another tile reads.
// Grouped heads against one block of keys were timed 2% faster without the hint, too.
bool q_leaves_l2_first(const Problem& problem) {
  constexpr int kOneBlock = 128;
  return problem.head_dim % kSlabColumns == 0 && (problem.group() == 1 || problem.seq_kv > kOneBlock);
}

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

// TMA asks L2 for the zeros past a row's end too, a sector at a time, which can take most of L2's time. So
// the box of the last slab ends with the row. Bounded keys have maps of their own, with whole slabs.
void map_tensors(const Problem& problem, const ForwardConfig& config, ForwardParams& params) {
  const bool bounded = pattern_of(problem).segments.bounds.any();
  const auto last_columns = [&](const TensorView& view, int compiled) {
    constexpr int kNarrowestBox = 8;
    const int columns = static_cast<int>(view.head_dim) - last_slab_start(compiled);
    return bounded ? kSlabColumns : std::max(columns, kNarrowestBox);
  };
  const auto map = [](const TensorView& view, int tokens, int heads, int columns, CUtensorMap& trimmed) {
    if (columns < kSlabColumns) trimmed = tensor_map(view, tokens, heads, columns);
    return tensor_map(view, tokens, heads);
  };
  const TileSchedule& schedule = params.schedule;
  const int of_keys = params.last_columns[kK] = last_columns(problem.k, config.head_dim);
  const int of_values = params.last_columns[kV] = last_columns(problem.v, config.value_dim);
  params.q = map(problem.q, schedule.group_tokens, schedule.pack.value(), of_keys, params.trimmed_q);
  params.kv[kK] = map(problem.k, config.block_keys, 1, of_keys, params.trimmed_kv[kK]);
  params.kv[kV] = map(problem.v, config.block_keys, 1, of_values, params.trimmed_kv[kV]);
  if (config.staged_columns > 0) params.staged_o = tensor_map(problem.o, kWarpRows);
}

void run(const Problem& problem, const Card& card, const Kernel& kernel, const ForwardPass& pass,
         const BoundedKeysSpace& bounded, TileCounters counters, std::byte* workspace, cudaStream_t stream) {
  ForwardParams params{};
  params.schedule = pass.schedule();
  map_tensors(problem, kernel.config, params);
  params.bounded = bounded.build(problem, params.kv[kK], params.kv[kV], workspace, stream);
  params.unmapped = {problem.q.tensor, problem.k.tensor, problem.v.tensor,
                     static_cast<int>(problem.head_dim)};
  params.q_leaves_l2_first = q_leaves_l2_first(problem);
  params.kv_leaves_l2_first = kv_leaves_l2_first(problem, params.schedule);

  // Decode tiles run in equal waves: then neighbouring heads stay in step, and read whole DRAM pages
  // together.
  const int tiles = params.schedule.tiles;
  const int most_ctas = card.sms * kernel.config.ctas_per_sm;
  const int ctas =
      kernel.config.decode ? ceil_div(tiles, ceil_div(tiles, most_ctas)) : std::min(tiles, most_ctas);
  if (tiles > ctas) params.tile_counter = counters.zeroed(workspace, stream);
  pass.run(workspace, stream,
           [&](const TileSchedule& schedule, const Pattern& pattern, const ForwardOutput& out) {
             params.schedule = schedule;
             params.pattern = pattern;
             params.out = out;
             params.cap = cap_polynomial(out.scale);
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
  const TileCounters counters(layout);
  const BoundedKeysSpace bounded(problem, layout);
  const ForwardPass pass(problem, choice.tiling, true, layout);
  return Plan{full_name(*kernel) + describe_spread(choice.tiling), layout.bytes(),
              [=](std::byte* workspace, cudaStream_t stream) {
                run(problem, card, *kernel, pass, bounded, counters, workspace, stream);
              }};
}

}  // namespace attnbench::kernels::sm90
