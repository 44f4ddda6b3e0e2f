#include "plan/tiling.hpp"

#include <algorithm>

namespace attnbench::kernels {
namespace {

bool has_scales_by_sequence(const Problem& problem) {
  const auto differs = [](const attnbench_scale& scale) {
    return scale.data != nullptr && scale.sequence_stride != 0;
  };
  return problem.sequences > 1 &&
         (differs(problem.q_scale) || differs(problem.k_scale) || differs(problem.v_scale));
}

}  // namespace

int64_t count_query_tiles(const Problem& problem, const Tiling& tiling) {
  return count_tiles(problem.batch, problem.heads, problem.seq, tiling);
}

Lengths estimate_lengths(const Pattern& pattern, const Tiling& tiling, int block_width) {
  constexpr int kSamples = 9;
  const Band& band = pattern.band;
  const int sequences = pattern.segments.sequences;
  const int rows = std::max(band.rows / sequences, 1);
  const int tile_tokens = tiling.groups * (tiling.group_rows / tiling.pack);
  // The last sequence stands for them all, or under top-left alignment the first.
  const bool last = !pattern.segments.top_left;
  const int first_row = last ? band.rows - rows : 0;
  const int columns = ceil_div(band.columns, sequences);
  const Range own = Range{0, columns}.shifted(last ? band.columns - columns : 0);
  const int sequences_a_tile = std::min(sequences, ceil_div(tile_tokens, rows));
  const int tiles = ceil_div(rows, tile_tokens);
  const Segments chunks{.sequences = 1,
                        .chunk = pattern.segments.chunk,
                        .top_left = !last,
                        .rows_are_keys = pattern.segments.rows_are_keys};
  const int samples = std::min(tiles, kSamples);
  const int shift = pattern.segments.packed() ? 0 : token_shift(band, tiling);
  Lengths lengths{};
  for (int sample = 0; sample < samples; ++sample) {
    const int row =
        static_cast<int>(int64_t{tiles} * (2 * sample + 1) / (int64_t{2} * samples)) * tile_tokens - shift;
    const Range seen{chunks.search(band, 0, first_row + std::max(row, 0)).begin,
                     chunks.search(band, 0, first_row + std::min(row + tile_tokens, rows) - 1).end};
    const int64_t length = sequences_a_tile * int64_t{std::max(seen.within(own).size(), 1)};
    const auto streamed = static_cast<double>(round_up<int64_t>(length, block_width));
    lengths.mean += streamed;
    lengths.longest = std::max(lengths.longest, streamed);
  }
  lengths.mean /= samples;
  // Real lengths spread, and a tile that spans two sequences streams both.
  lengths.longest =
      std::min<double>(lengths.longest * std::min(sequences, 3), round_up(band.columns, block_width));
  return lengths;
}

Tiling fit_to_mask(const Problem& problem, const Pattern& pattern, Tiling tiling, int block_width,
                   int ctas_at_once) {
  if (pattern_of(problem).band.widens() || pattern.segments.any()) tiling.tail_tiles = 2 * ctas_at_once;
  // Many short tiles wait for memory, which is fastest when neighbouring heads are read together.
  constexpr int kShortColumns = 512;
  constexpr int kManyRows = 2048;
  constexpr int kMostSectionSlices = 32;
  const bool short_tiles = estimate_lengths(pattern, tiling, block_width).mean < kShortColumns;
  if (short_tiles && pattern.band.rows >= kManyRows)
    tiling.section_slices = std::min<int64_t>(problem.heads, kMostSectionSlices);

  if (pattern.dropout.active()) tiling.column_alignment = kWarpRows;
  if (pattern.blocks.bytes != nullptr) {
    tiling.column_alignment = block_width;
    tiling.aligned_rows = true;
  }
  return tiling;
}

Tiling spread(const Problem& problem, Tiling tiling, int wanted_tiles, int least_keys) {
  // With more heads a tile has fewer tokens, and wastes less at the ends of their keys. That shows if those
  // are few.
  constexpr int kFewKeys = 1024;
  const bool few_keys =
      problem.group() > 1 && estimate_lengths(pattern_of(problem), tiling, kWarpRows).mean < kFewKeys;
  Tiling packed = tiling;
  for (packed.pack = 2; packed.pack <= std::min<int64_t>(problem.group(), tiling.group_rows); ++packed.pack) {
    if (problem.group() % packed.pack != 0) continue;
    const int64_t tiles = count_query_tiles(problem, tiling);
    if (count_query_tiles(problem, packed) < (few_keys ? tiles + 1 + tiles / 16 : tiles)) tiling = packed;
  }
  const auto most =
      static_cast<int64_t>(estimate_lengths(pattern_of(problem), tiling, least_keys).longest) / least_keys;
  tiling.splits = static_cast<int>(
      std::max<int64_t>(1, std::min(most, wanted_tiles / count_query_tiles(problem, tiling))));
  return tiling;
}

std::string describe_spread(const Tiling& tiling) {
  std::string text;
  if (tiling.pack > 1) text.append("/pack").append(std::to_string(tiling.pack));
  if (tiling.splits > 1) text.append("/split").append(std::to_string(tiling.splits));
  return text;
}

ForwardPass::ForwardPass(const Problem& problem, const Tiling& tiling, bool hopper, WorkspaceLayout& layout)
    : problem_(problem),
      hopper_(hopper),
      schedule_(
          make_schedule(problem.batch, problem.heads, problem.kv_heads, pattern_of(problem).band, tiling)),
      index_(pattern_of(problem), problem.batch, schedule_, layout, has_scales_by_sequence(problem)) {
  const int64_t split_rows = tiling.splits > 1 ? problem.query_rows() * tiling.splits : 0;
  split_o_ = layout.add<float>(split_rows * problem.value_dim());
  split_state_ = layout.add<float>(split_rows * 2);
}

void ForwardPass::run(std::byte* workspace, cudaStream_t stream,
                      const std::function<void(const TileSchedule&, const Pattern&, const ForwardOutput&)>&
                          launch_kernel) const {
  const ForwardOutput out =
      forward_output(problem_, at_offset<float>(workspace, split_o_),
                     at_offset<float>(workspace, split_state_), schedule_.splits.value());
  TileSchedule schedule = schedule_;
  Pattern pattern = pattern_of(problem_);
  index_.build(pattern, schedule, workspace, false, stream);
  launch_kernel(schedule, pattern, out);
  if (out.splits > 1) merge_splits(problem_, out, hopper_, stream);
}

}  // namespace attnbench::kernels
