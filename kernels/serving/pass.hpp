// A serving batch as every family runs it: the kernel, then the merge of its splits.
#pragma once

#include "plan/card.hpp"
#include "plan/plan.hpp"
#include "plan/tile_counters.hpp"
#include "serving/schedule.hpp"

namespace attnbench::kernels::serving {

// What the schedule needs to know of a kernel.
struct KernelShape {
  int groups;
  int group_rows;
  int block_keys;
  int key_alignment = 1;  // a power of two
  int ctas;
  bool values_are_keys = false;          // and are loaded once
  int paced_rows = groups * group_rows;  // a block takes as long as the products of so many rows
};

class Pass {
 public:
  Pass(const Problem& problem, const Card& card, const KernelShape& kernel, WorkspaceLayout& layout);

  [[nodiscard]] const TileShape& shape() const { return tiler_.shape; }

  // Such as "/pack4"; empty if heads are not packed.
  [[nodiscard]] std::string describe() const;

  // On Hopper the merge starts under the kernel, once that has called release_schedule.
  void run(std::byte* workspace, cudaStream_t stream,
           const std::function<void(const Params&)>& launch_kernel) const;

 private:
  Problem problem_;
  Card card_;
  KernelShape kernel_;
  Tiler tiler_;
  int slots_;
  TileCounters counters_;
  size_t plans_;
  size_t ends_;
  size_t split_o_;
  size_t split_state_;
};

void merge(const Params& params, Dtype output, int ctas, bool early, cudaStream_t stream);

}  // namespace attnbench::kernels::serving
