// What a Hopper launch needs from the host: TMA's tensor maps, and a tile counter.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <optional>

#include "plan/plan.hpp"
#include "sm90/bounded_keys.hpp"

namespace attnbench::kernels::sm90 {

// TMA's view of a tensor as (column, head, token, batch). A box is one swizzled slab whose row r is
// token r / box_heads of head r % box_heads. Each axis has its own extent, so a box that overruns one is
// filled with zeros or clipped, and never reaches a neighbour. With `box_columns` it is narrower than a slab.
CUtensorMap tensor_map(const TensorView& view, int box_tokens, int box_heads = 1,
                       std::optional<int> box_columns = std::nullopt);

// The share of a workspace that holds each batch entry's BoundedKeys.
class BoundedKeysSpace {
 public:
  BoundedKeysSpace(const Problem& problem, WorkspaceLayout& layout);

  // Enqueues the kernel that makes them from these maps of K and V. Null if the problem has no bounds.
  const BoundedKeys* build(const Problem& problem, const CUtensorMap& k, const CUtensorMap& v,
                           std::byte* workspace, cudaStream_t stream) const;

 private:
  size_t offset_;
};

// A counter that reads zero when the stream's next kernel starts. That kernel must leave it at zero.
//
// Clearing one would put a memset in front of every launch. Instead each stream has its own, which its
// kernels use in turn. A graph can be replayed on any stream, so under capture, and once the counters run
// out, this clears and returns `spare`.
unsigned* zeroed_tile_counter(unsigned* spare, cudaStream_t stream);

}  // namespace attnbench::kernels::sm90
