// What a Hopper launch needs from the host: TMA's tensor maps.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <bit>
#include <optional>

#include "plan/plan.hpp"
#include "sm90/bounded_keys.hpp"

namespace attnbench::kernels::sm90 {

// TMA's view of a tensor as (column, head, token, batch). A box is one swizzled slab whose row r is
// token r / box_heads of head r % box_heads. Each axis has its own extent, so a box that overruns one is
// filled with zeros or clipped, and never reaches a neighbour. With `box_columns` it is narrower than a slab.
CUtensorMap tensor_map(const TensorView& view, int box_tokens, int box_heads = 1,
                       std::optional<int> box_columns = std::nullopt);

// Whether a warp's 16 rows of a tile that packs so many heads are one box, so that TMA can store them.
constexpr bool warp_is_a_box(int pack) {
  return std::has_single_bit(static_cast<unsigned>(pack));
}

// With that box.
CUtensorMap map_of_warps(const TensorView& view, int pack);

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

}  // namespace attnbench::kernels::sm90
