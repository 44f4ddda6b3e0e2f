// Rows of host tensors, converted between their dtype and float.
#pragma once

#include "problem/stored_rows.hpp"

namespace attnbench::cpu {

// `values` holds view.head_dim floats.
void read_row(const TensorView& view, const RowId& row, float* values);
void write_row(const TensorView& view, const RowId& row, const float* values);

// The real values of a sequence's row.
void read_row(const StoredRows& rows, const RowId& row, float* values);

}  // namespace attnbench::cpu
