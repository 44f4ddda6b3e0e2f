// A problem as cuDNN takes it: a batch of sequences that are padded to the longest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "plugins/cudnn/band.hpp"
#include "problem/sequences.hpp"

namespace attnbench::cudnn {

// The queries or the keys of such a batch.
struct Side {
  std::vector<int32_t> lengths;
  int64_t longest = 0;
  bool is_ragged = false;  // an offset finds each sequence, rather than a stride
};

struct Batch {
  Side queries;
  Side keys;
  Band band;
  bool needs_lengths = false;

  [[nodiscard]] int64_t size() const { return std::ssize(queries.lengths); }
};

inline Batch dense_batch(const Attention& attention) {
  const auto side = [&](int64_t length) {
    return Side{std::vector(attention.batch, static_cast<int32_t>(length)), length};
  };
  return {side(attention.seq), side(attention.seq_kv), band_of(attention), is_paged(attention)};
}

// With `may_stack`, sequences of one length become a dense batch. Offsets cost cuDNN its fastest kernels,
// those for decoding above all.
inline Batch packed_batch(const Attention& attention, const Sequences& sequences, bool may_stack) {
  Batch batch;
  const auto add = [](Side& side, int64_t length) {
    side.is_ragged = side.is_ragged || (!side.lengths.empty() && length != side.longest);
    side.lengths.push_back(static_cast<int32_t>(length));
    side.longest = std::max(side.longest, length);
  };
  bool has_offset_diagonal = false;
  for (int64_t i = 0; i < sequences.size(); ++i) {
    const Attention own = alone(attention, sequences[i]);
    if (own.seq == 0 && own.seq_kv == 0 && !is_paged(attention)) continue;  // a page table has a row for it
    add(batch.queries, own.seq);
    add(batch.keys, own.seq_kv);
    if (own.seq == 0) continue;
    // A bound that one sequence needs hides nothing more in the others.
    const Band band = band_of(own);
    if (band.left) batch.band.left = band.left;
    if (band.right) batch.band.right = band.right;
    has_offset_diagonal = has_offset_diagonal || own.diagonal() != 0;
  }
  batch.band.bottom_right = batch.band.right && has_offset_diagonal;
  // Contiguous keys and their queries are ragged together or not at all.
  batch.queries.is_ragged =
      batch.queries.is_ragged || !may_stack || (batch.keys.is_ragged && !is_paged(attention));
  batch.keys.is_ragged = batch.queries.is_ragged && !is_paged(attention);
  batch.needs_lengths = batch.queries.is_ragged || is_paged(attention);
  return batch;
}

// cuDNN may load a whole tile of keys, and weigh those past a sequence's end with 0. So the entries past a
// sequence's last page are made to name that page again.
inline void repeat_last_pages(std::span<int32_t> table, const Side& keys, int64_t page_size) {
  const size_t width = table.size() / keys.lengths.size();
  for (size_t i = 0; i < keys.lengths.size(); ++i) {
    const std::span<int32_t> row = table.subspan(i * width, width);
    const auto pages = static_cast<size_t>((keys.lengths[i] + page_size - 1) / page_size);
    if (pages > 0) std::ranges::fill(row.subspan(pages), row[pages - 1]);
  }
}

}  // namespace attnbench::cudnn
