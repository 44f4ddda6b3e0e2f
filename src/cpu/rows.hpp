// Rows of host tensors, converted between their dtype and float.
#pragma once

#include "bench/problem.hpp"

namespace attnbench::cpu {

// `values` holds view.head_dim floats.
void read_row(const TensorView& view, const RowIndex& row, float* values);
void write_row(const TensorView& view, const RowIndex& row, const float* values);

}  // namespace attnbench::cpu
