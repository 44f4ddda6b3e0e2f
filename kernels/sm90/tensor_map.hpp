#pragma once

#include <cuda.h>

#include "api/problem.hpp"

namespace attnbench::kernels::sm90 {

// TMA's view of a 16-bit tensor as (column, head, token, batch). A box is one swizzled slab whose row r is
// token r / box_heads of head r % box_heads. Each axis has its own extent, so a box that overruns one is
// filled with zeros or clipped, and never reaches a neighbour.
CUtensorMap query_map(const Problem& problem, const attnbench_tensor& tensor, int box_tokens,
                      int box_heads = 1);
CUtensorMap key_map(const Problem& problem, const attnbench_tensor& tensor, int box_tokens);

}  // namespace attnbench::kernels::sm90
