// A backward pass as every family runs it: row statistics, its kernels, then the sums into gradients.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "geometry/backward_work.hpp"
#include "plan/tiling.hpp"

namespace attnbench::kernels {

// What the pass needs to know of one of its kernels.
struct BackwardTiles {
  bool makes_dq;  // with dK or dV, by adding to sums
  bool makes_dk;
  bool makes_dv;
  Tiling tiling;
  int block_width;
  int ctas_at_once;
  bool makes_deltas = false;  // only the first kernel may, and only if its tiles are not cut

  [[nodiscard]] bool keys_resident() const { return makes_dk || makes_dv; }
};

// A tile keeps its rows' gradients in registers, so by default there is one for each. When those are too few
// to fill the card, or stream more than L2 holds, each is cut into parts: by query heads, then by blocks.
struct TileParts {
  int head_parts = 1;
  int splits = 1;

  [[nodiscard]] int count() const { return head_parts * splits; }
};

// `overlapped` says that another kernel's tiles fill the gaps that this one leaves.
TileParts choose_parts(const Problem& problem, const BackwardTiles& tiles, bool overlapped);

// Of two Hopper kernels, the second's tiles fill the first's tail, so the one with the longer tiles should go
// first. But the one that keeps queries can then not make the deltas. This weighs the two.
bool gains_by_late_deltas(const Problem& problem, const BackwardTiles& dq, const BackwardTiles& dkdv);

class BackwardPass {
 public:
  // On Hopper each kernel starts under the one before it, and the sums lie in runs of four floats.
  BackwardPass(const Problem& problem, const std::vector<BackwardTiles>& kernels, bool hopper,
               WorkspaceLayout& layout);

  // Such as "/parts4"; empty if no tile is cut.
  [[nodiscard]] std::string describe_parts() const;

  void run(std::byte* workspace, cudaStream_t stream,
           const std::function<void(size_t kernel, const BackwardWork& work)>& launch_kernel) const;

 private:
  struct Step {
    Pattern pattern;
    TileSchedule schedule;
    int query_heads;
    RowIndex index;
    int ctas;  // that run at once
  };
  struct Sums {
    int copies = 0;  // 0 if there are none
    bool added = false;
    float factor = 1;
    size_t offset = 0;
  };

  void add_step(const BackwardTiles& tiles, bool overlapped, WorkspaceLayout& layout);
  [[nodiscard]] std::array<const TensorView*, 3> gradients() const;
  [[nodiscard]] GradientSums sums_of(size_t gradient, std::byte* workspace) const;
  [[nodiscard]] int slices() const;
  [[nodiscard]] int slices_zeroed_beforehand() const;
  [[nodiscard]] SumsUpkeep upkeep(std::byte* workspace) const;

  Problem problem_;
  bool hopper_;
  bool late_deltas_;
  bool keeps_up_sums_;
  std::vector<Step> steps_;
  std::array<Sums, 3> sums_;  // of dQ, dK and dV
  int most_parts_ = 1;
  size_t lse_log2_;
  size_t delta_;
  size_t zeroed_;  // the counters, then the sums that are added to
  size_t upkeep_counts_ = 0;
  size_t zeroed_bytes_;
};

// Fills the statistics and zeroes `zeroed_bytes`. With `late_deltas` it leaves out the sums of dO * O.
// `early` launches it as a dependent of the RowIndex kernel.
void prepare_rows(const Problem& problem, const RowStatistics& statistics, bool late_deltas,
                  std::byte* zeroed, size_t zeroed_bytes, bool early, cudaStream_t stream);

// Makes the sinks' gradient from the statistics, in a fixed order.
void sum_sink_gradients(const Problem& problem, const RowStatistics& statistics, cudaStream_t stream);

// gradient = factor * the sum of the copies, in a fixed order.
struct SumsToFinish {
  TensorView gradient;
  GradientSums sums;
  int copies;
  float factor;
  SumsUpkeep upkeep;  // says what needs no finishing
};

void finish_sums(const std::vector<SumsToFinish>& jobs, bool hopper, cudaStream_t stream);

}  // namespace attnbench::kernels
