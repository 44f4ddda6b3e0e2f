// The choices about tiles that every kernel family makes alike.
#pragma once

#include <string>

#include "common/forward_output.hpp"
#include "geometry/tile_schedule.hpp"
#include "plan/card.hpp"
#include "plan/plan.hpp"

namespace attnbench::kernels {

int64_t count_query_tiles(const Problem& problem, const Tiling& tiling);

// How many columns a slice's tiles stream, in whole blocks. Of a packed batch, the host knows only the mean
// sequence.
struct Lengths {
  double mean;
  double longest;

  [[nodiscard]] bool even() const { return longest <= 1.25 * mean; }
};

Lengths estimate_lengths(const Pattern& pattern, const Tiling& tiling, int block_width);

// Adds what the problem's mask asks of any tiling. `pattern` is the problem's, or its transpose.
Tiling fit_to_mask(const Problem& problem, const Pattern& pattern, Tiling tiling, int block_width,
                   int ctas_at_once);

// Packs a group's heads into rows, then splits the keys until there are about `wanted_tiles`, of at least
// `least_keys` each.
Tiling spread(const Problem& problem, Tiling tiling, int wanted_tiles, int least_keys);

// Such as "/pack4/split8"; empty without either.
std::string describe_spread(const Tiling& tiling);

// What segments take of a workspace: each row's range of columns, the order of the last tiles, and if asked
// for, each packed row's sequence.
class RowIndex {
 public:
  RowIndex(const Pattern& pattern, int64_t batch, const TileSchedule& schedule, WorkspaceLayout& layout,
           bool with_sequences = false);

  // Enqueues the kernel that fills it, and points the pattern and the schedule to it. Does nothing without
  // segments. `early` launches it as a dependent of another such kernel.
  void build(Pattern& pattern, TileSchedule& schedule, std::byte* workspace, bool early,
             cudaStream_t stream) const;

  // Null unless asked for.
  [[nodiscard]] int* sequences(std::byte* workspace) const;

 private:
  bool with_sequences_;
  size_t sequences_ = 0;
  size_t ranges_ = 0;
  size_t order_ = 0;
  int ranges_in_all_ = 0;
  bool ordered_ = false;
};

// A forward pass as every family runs it: the index of its rows, the kernel, then the merge of its splits.
class ForwardPass {
 public:
  // On Hopper each kernel starts under the one before it.
  ForwardPass(const Problem& problem, const Tiling& tiling, bool hopper, WorkspaceLayout& layout);

  [[nodiscard]] const TileSchedule& schedule() const { return schedule_; }
  [[nodiscard]] const RowIndex& index() const { return index_; }

  void run(std::byte* workspace, cudaStream_t stream,
           const std::function<void(const TileSchedule&, const Pattern&, const ForwardOutput&)>&
               launch_kernel) const;

 private:
  Problem problem_;
  bool hopper_;
  TileSchedule schedule_;
  RowIndex index_;
  size_t split_o_;
  size_t split_state_;
};

// Combines the splits' results into O and the log-sum-exp, in a fixed order. `early` launches it as a
// dependent of a kernel that calls launch_dependents.
void merge_splits(const Problem& problem, const ForwardOutput& out, bool early, cudaStream_t stream);

}  // namespace attnbench::kernels
