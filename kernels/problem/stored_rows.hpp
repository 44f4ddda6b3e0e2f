// Where a sequence's rows are stored, and by what they are scaled, for the references and for padding.
#pragma once

#include <cstdint>

#include "problem/problem.hpp"

namespace attnbench {

ATTNBENCH_HOST_DEVICE float scale_of(const attnbench_scale& scale, int64_t sequence, int64_t kv_head) {
  return scale.data == nullptr ? 1
                               : scale.data[sequence * scale.sequence_stride + kv_head * scale.head_stride];
}

// The row of a paged cache that holds token `key.token` of sequence `key.batch`.
ATTNBENCH_HOST_DEVICE RowId paged_row(const PageTable& table, int64_t page_size, const RowId& key) {
  return {table.entries[key.batch * table.stride + key.token / page_size], key.head, key.token % page_size};
}

// One of a problem's tensors as a list of sequences, whether it is dense, packed or paged. In the rows that
// its methods take, `batch` is a sequence, numbered as in attnbench_paging, and `token` counts from its
// start.
struct StoredRows {
  TensorView view{};
  const int32_t* starts = nullptr;  // of a packed batch
  int64_t sequences = 0;
  PageTable page_table{};  // of a paged cache
  attnbench_scale scales{};
  int64_t group = 1;  // the heads that share a scale

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t length(int64_t sequence) const {
    if (page_table.entries != nullptr) return page_table.lengths[sequence];
    return starts == nullptr ? view.tokens : starts[sequence % sequences + 1] - starts[sequence % sequences];
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE RowId place(const RowId& row) const {
    if (page_table.entries != nullptr) return paged_row(page_table, view.tokens, row);
    if (starts == nullptr) return row;
    return {row.batch / sequences, row.head, starts[row.batch % sequences] + row.token};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE float scale(const RowId& row) const {
    return scale_of(scales, row.batch, row.head / group);
  }
};

// Under `mla`, points V at K.
constexpr void share_keys(Problem& problem) {
  if (!problem.mla) return;
  problem.v = problem.k;
  problem.v.head_dim = problem.value_dim();
  problem.v_scale = problem.k_scale;
}

// Of Q, K, V or dO.
inline StoredRows stored_rows(const Problem& problem, TensorView Problem::*tensor) {
  StoredRows rows = {
      .view = problem.*tensor, .starts = problem.sequence_starts, .sequences = problem.sequences};
  if (tensor == &Problem::k || tensor == &Problem::v) {
    if (problem.kv_sequence_starts != nullptr) rows.starts = problem.kv_sequence_starts;
    rows.page_table = problem.page_table;
    rows.scales = tensor == &Problem::k ? problem.k_scale : problem.v_scale;
  } else if (tensor == &Problem::q) {
    rows.scales = problem.q_scale;
    rows.group = problem.group();
  }
  return rows;
}

}  // namespace attnbench
