#include "plan/backward.hpp"

#include <algorithm>
#include <cmath>

namespace attnbench::kernels {
namespace {

// Costs, in the time that a tile takes to stream one column. A tile loads its rows and stores their
// gradients; a copy of its sums is written and read again; and finishing them is a launch.
constexpr double kTileColumns = 192;
constexpr double kSumsColumns = 320;
constexpr double kFinishColumns = 192;

// What a tile of queries saves by making its deltas.
constexpr double kDeltaColumns = 100;

// Of a pass's seven products, each of its two kernels has about half.
constexpr double kPassOverKernel = 1.75;

// One for each kernel's tiles, and then one for late deltas.
constexpr int kTileCounters = 3;

Pattern oriented(const Problem& problem, const BackwardTiles& tiles) {
  return tiles.keys_resident() ? pattern_of(problem).transposed() : pattern_of(problem);
}

// Tiles of unequal lengths drift apart with each query head that they stream, until the rows that one has
// brought into L2 are gone before the next wants them. These are the most heads that stay together.
int most_heads_in_step(const Problem& problem, const BackwardTiles& tiles, const Lengths& lengths) {
  constexpr int kChannels = 128;
  constexpr int kLeastDriftingColumns = 2048;
  const int64_t row_bytes = problem.head_dim * (2 * element_bytes(problem.dtype) + sizeof(float));
  const bool cached = problem.query_rows() * row_bytes <= kL2Bytes;
  if (!tiles.makes_dq || cached || lengths.even() || lengths.longest < kLeastDriftingColumns)
    return static_cast<int>(problem.group());
  return std::max(1, kChannels / static_cast<int>(problem.head_dim));
}

double waves_of(const Problem& problem, const BackwardTiles& tiles) {
  const int64_t heads = tiles.keys_resident() ? problem.kv_heads : problem.heads;
  const int64_t whole_tiles =
      count_tiles(problem.batch, heads, oriented(problem, tiles).band.rows, tiles.tiling);
  return static_cast<double>(whole_tiles) / tiles.ctas_at_once;
}

// For how many columns the SMs stand idle, on average, at the end of an overlapped kernel.
double estimate_tail(const Problem& problem, const BackwardTiles& tiles) {
  const Lengths lengths = estimate_lengths(oriented(problem, tiles), tiles.tiling, tiles.block_width);
  const auto group = static_cast<double>(tiles.keys_resident() ? problem.group() : 1);
  const double passes = group / choose_parts(problem, tiles, true).count();
  return std::max(passes * lengths.mean / (lengths.even() ? 2 : 4),
                  passes * lengths.longest - waves_of(problem, tiles) * group * lengths.mean);
}

float dq_dk_factor(const Problem& problem) {
  return static_cast<float>(problem.softmax_scale() * pattern_of(problem).dropout.scale<double>());
}

// In rising order.
std::vector<int> divisors(int value) {
  std::vector<int> found;
  for (int low = 1; low <= value / low; ++low) {
    if (value % low != 0) continue;
    found.push_back(low);
    if (low != value / low) found.push_back(value / low);
  }
  std::ranges::sort(found);
  return found;
}

int padded_tokens(const TensorView& view) {
  return round_up<int>(view.tokens, kTokenPadding);
}

int pieces_across(const TensorView& view) {
  return ceil_div<int>(view.head_dim, kPieceColumns);
}

int64_t copy_floats(const TensorView& view) {
  return view.batch * view.heads * padded_tokens(view) * pieces_across(view) * kPieceColumns;
}

}  // namespace

TileParts choose_parts(const Problem& problem, const BackwardTiles& tiles, bool overlapped) {
  const Pattern pattern = oriented(problem, tiles);
  const int group = tiles.keys_resident() ? static_cast<int>(problem.group()) : 1;

  const Lengths lengths = estimate_lengths(pattern, tiles.tiling, tiles.block_width);
  const double waves = waves_of(problem, tiles);

  const auto estimate_time = [&](const TileParts& parts) {
    const double longest = lengths.longest * group / parts.count() + kTileColumns;
    const double mean = lengths.mean * group / parts.count() + kTileColumns;
    const double spread = waves * parts.count() * mean;
    double time = std::max(longest, overlapped ? kPassOverKernel * spread : spread + mean / 4);
    if (lengths.even() && !overlapped) time = std::ceil(waves * parts.count()) * longest;
    if (parts.count() == 1) return time;
    return time + kFinishColumns + waves * kSumsColumns * (problem.deterministic ? parts.count() : 1);
  };

  // More parts must gain this much, since they also take memory.
  constexpr double kLeastGain = 1.03;
  TileParts best;
  double best_time = INFINITY;
  const auto consider = [&](const TileParts& parts) {
    const double time = estimate_time(parts);
    if (time * kLeastGain >= best_time) return;
    best = parts;
    best_time = time;
  };
  const int most_heads = most_heads_in_step(problem, tiles, lengths);
  for (const int head_parts : divisors(group)) {
    if (group / head_parts <= most_heads) consider({.head_parts = head_parts});
  }
  // A split must start and end in a live block.
  if (pattern.blocks.bytes != nullptr) return best;
  const int most_splits =
      std::min(static_cast<int>(lengths.longest) / tiles.block_width, static_cast<int>(4 / (waves * group)));
  for (int splits = 2; splits <= most_splits; splits += 1 + splits / 8) consider({group, splits});
  return best;
}

bool gains_by_late_deltas(const Problem& problem, const BackwardTiles& dq, const BackwardTiles& dkdv) {
  constexpr double kDqProducts = 3.0 / 4;  // of the other kernel's
  return choose_parts(problem, dq, true).count() == 1 &&
         estimate_tail(problem, dkdv) <
             kDqProducts * estimate_tail(problem, dq) + kDeltaColumns * waves_of(problem, dq);
}

BackwardPass::BackwardPass(const Problem& problem, const std::vector<BackwardTiles>& kernels, bool hopper,
                           WorkspaceLayout& layout)
    : problem_(problem),
      hopper_(hopper),
      late_deltas_(kernels.front().makes_deltas),
      keeps_up_sums_(hopper && kernels.size() == 1) {
  for (const BackwardTiles& tiles : kernels) add_step(tiles, hopper && kernels.size() > 1, layout);
  const int64_t rows = problem.batch * problem.heads * padded_tokens(problem.q);
  lse_log2_ = layout.add<float>(rows);
  delta_ = layout.add<float>(rows);
  const auto place_sums = [&](bool added) {
    for (size_t i = sums_.size(); i-- > 0;) {  // dQ's come last
      if (sums_[i].added == added)
        sums_[i].offset = layout.add<float>(sums_[i].copies * copy_floats(*gradients()[i]));
    }
  };
  place_sums(false);
  zeroed_ = layout.add<unsigned>(kTileCounters + 1);
  if (keeps_up_sums_) upkeep_counts_ = layout.add<unsigned>(1 + 2 * int64_t{slices()} + steps_.front().ctas);
  place_sums(true);
  zeroed_bytes_ = layout.bytes() - zeroed_;
  if (keeps_up_sums_) {
    const int64_t slice_floats = copy_floats(problem.d_q) / slices();
    zeroed_bytes_ -= (slices() - slices_zeroed_beforehand()) * slice_floats * sizeof(float);
  }
}

void BackwardPass::add_step(const BackwardTiles& tiles, bool overlapped, WorkspaceLayout& layout) {
  const Pattern pattern = oriented(problem_, tiles);
  const TileParts parts = choose_parts(problem_, tiles, overlapped);
  most_parts_ = std::max(most_parts_, parts.count());
  Tiling tiling = fit_to_mask(problem_, pattern, tiles.tiling, tiles.block_width, tiles.ctas_at_once);
  tiling.splits = parts.splits;
  int64_t heads = problem_.heads;
  if (tiles.keys_resident()) {
    tiling.column_alignment = tiles.block_width;  // as the padded statistics and the sums of dQ need
    heads = problem_.kv_heads * parts.head_parts;
  }
  const TileSchedule schedule = make_schedule(problem_.batch, heads, problem_.kv_heads, pattern.band, tiling);
  steps_.push_back({pattern, schedule, static_cast<int>(problem_.heads / heads),
                    RowIndex(pattern, problem_.batch, schedule, layout),
                    std::min(schedule.tiles, tiles.ctas_at_once)});

  Sums resident;
  if (parts.count() > 1) resident = {problem_.deterministic ? parts.count() : 1, !problem_.deterministic};
  const Sums streamed{.copies = 1, .added = true, .factor = dq_dk_factor(problem_)};
  if (tiles.makes_dq) sums_[0] = tiles.keys_resident() ? streamed : resident;
  if (tiles.makes_dk) sums_[1] = resident;
  if (tiles.makes_dv) sums_[2] = resident;
}

std::string BackwardPass::describe_parts() const {
  return most_parts_ > 1 ? "/parts" + std::to_string(most_parts_) : "";
}

std::array<const TensorView*, 3> BackwardPass::gradients() const {
  return {&problem_.d_q, &problem_.d_k, &problem_.d_v};
}

GradientSums BackwardPass::sums_of(size_t gradient, std::byte* workspace) const {
  const Sums& sums = sums_.at(gradient);
  const TensorView& view = *gradients().at(gradient);
  if (sums.copies == 0) return {};
  return {at_offset<float>(workspace, sums.offset), sums.added ? 0 : copy_floats(view), padded_tokens(view),
          pieces_across(view)};
}

// Of the first kernel's schedule.
int BackwardPass::slices() const {
  const TileSchedule& schedule = steps_.front().schedule;
  return schedule.body_slices + schedule.tail_slices.value();
}

// Those of the first wave of tiles, which would otherwise wait for their sums.
int BackwardPass::slices_zeroed_beforehand() const {
  const Step& step = steps_.front();
  const TileSchedule& schedule = step.schedule;
  const int first_wave =
      round_up(ceil_div(step.ctas, schedule.tiles / slices()), schedule.section_slices.value());
  return first_wave <= schedule.body_slices ? first_wave : slices();
}

SumsUpkeep BackwardPass::upkeep(std::byte* workspace) const {
  if (!keeps_up_sums_) return {};
  const Step& step = steps_.front();
  const int head_chunks = padded_tokens(problem_.q) / kTokenPadding;
  const int chunks = slices() * step.query_heads * head_chunks;
  auto* counts = at_offset<unsigned>(workspace, upkeep_counts_);
  return {.claimed = counts,
          .zeroed = counts + 1,
          .ended = counts + 1 + slices(),
          .finished = counts + 1 + 2 * int64_t{slices()},
          .first_slice = slices_zeroed_beforehand(),
          .chunks = chunks,
          .chunks_a_tile = ceil_div(chunks, step.schedule.tiles),
          .slice_chunks = Divisor(step.query_heads * head_chunks),
          .head_chunks = Divisor(head_chunks),
          .heads = Divisor(static_cast<int>(problem_.heads)),
          .ctas = Divisor(step.ctas)};
}

void BackwardPass::run(std::byte* workspace, cudaStream_t stream,
                       const std::function<void(size_t, const BackwardWork&)>& launch_kernel) const {
  const RowStatistics statistics{at_offset<float>(workspace, lse_log2_), at_offset<float>(workspace, delta_),
                                 padded_tokens(problem_.q)};
  const auto gradient = [&](size_t i) {
    const TensorView& view = *gradients().at(i);
    return Gradient{view.tensor, sums_of(i, workspace), static_cast<int>(view.head_dim)};
  };
  auto* counters = at_offset<unsigned>(workspace, zeroed_);
  const LateDeltas late_deltas{problem_.o.tensor, late_deltas_ ? counters + kTileCounters : nullptr,
                               static_cast<unsigned>(steps_.front().schedule.tiles),
                               1 / pattern_of(problem_).dropout.scale<float>()};
  std::vector<BackwardWork> works;
  for (const Step& step : steps_) {
    BackwardWork work{.schedule = step.schedule,
                      .pattern = step.pattern,
                      .statistics = statistics,
                      .d_q = gradient(0),
                      .d_k = gradient(1),
                      .d_v = gradient(2),
                      .tile_counter = counters + works.size(),
                      .heads = static_cast<int>(problem_.heads),
                      .kv_heads = static_cast<int>(problem_.kv_heads),
                      .query_heads = step.query_heads,
                      .dq_dk_factor = dq_dk_factor(problem_),
                      .dv_factor = step.pattern.dropout.scale<float>(),
                      .scale = score_scale(problem_),
                      .upkeep = upkeep(workspace),
                      .late_deltas = late_deltas};
    step.index.build(work.pattern, work.schedule, workspace, hopper_ && !works.empty(), stream);
    works.push_back(work);
  }
  prepare_rows(problem_, statistics, late_deltas_, workspace + zeroed_, zeroed_bytes_,
               hopper_ && pattern_of(problem_).segments.any(), stream);
  for (size_t i = 0; i < works.size(); ++i) launch_kernel(i, works[i]);

  std::vector<SumsToFinish> jobs;
  for (size_t i = 0; i < sums_.size(); ++i) {
    if (sums_[i].copies > 0)
      jobs.push_back({*gradients()[i], sums_of(i, workspace), sums_[i].copies, sums_[i].factor,
                      i == 0 ? works.front().upkeep : SumsUpkeep{}});
  }
  if (!jobs.empty()) finish_sums(jobs, hopper_, stream);
  if (problem_.sinks && problem_.d_sinks.tensor.data != nullptr)
    sum_sink_gradients(problem_, statistics, stream);
}

}  // namespace attnbench::kernels
