// The maps of e4m3 tensors count pairs of elements, so that their tiles are those of 16-bit ones.
#pragma once

#include "fp8/forward_params.hpp"
#include "sm90/launch.hpp"

namespace attnbench::kernels::fp8 {

inline CUtensorMap map_of_pairs(const TensorView& view, int box_rows, int tile_columns, int box_heads = 1) {
  const attnbench_tensor& bytes = view.tensor;
  return sm90::tensor_map(
      {{bytes.data, bytes.batch_stride / 2, bytes.head_stride / 2, bytes.token_stride / 2},
       Dtype::kF16,
       view.batch,
       view.heads,
       view.tokens,
       view.head_dim / 2},
      box_rows, box_heads, box_pairs(tile_columns));
}

}  // namespace attnbench::kernels::fp8
