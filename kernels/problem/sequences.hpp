// The sequences of a packed batch, as host code walks them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "problem/problem.hpp"

namespace attnbench {

// Where a sequence lies among the batch's tokens.
struct Sequence {
  KeyRange queries;
  KeyRange keys;
};

// A view of the offsets, which are host memory and end with the totals.
class Sequences {
 public:
  // Without `keys`, they lie where the queries do.
  Sequences(std::span<const int32_t> queries, std::span<const int32_t> keys)
      : queries_(queries), keys_(keys.empty() ? queries : keys) {}

  [[nodiscard]] int64_t size() const { return std::ssize(queries_) - 1; }
  [[nodiscard]] Sequence operator[](int64_t index) const {
    return {{queries_[index], queries_[index + 1]}, {keys_[index], keys_[index + 1]}};
  }

  [[nodiscard]] int64_t index_of_query(int64_t query) const { return index_of(queries_, query); }
  [[nodiscard]] int64_t index_of_key(int64_t key) const { return index_of(keys_, key); }

 private:
  static int64_t index_of(std::span<const int32_t> starts, int64_t token) {
    return std::upper_bound(starts.begin(), starts.end(), token) - starts.begin() - 1;
  }

  std::span<const int32_t> queries_;
  std::span<const int32_t> keys_;
};

// The same attention on that sequence alone.
inline Attention alone(Attention attention, const Sequence& sequence) {
  attention.seq = sequence.queries.size();
  attention.seq_kv = sequence.keys.size();
  return attention;
}

// With views of that sequence's rows in each batch entry, and its pages and scales. Masks and dropout count
// the batch's tokens, so it must have neither.
inline Problem alone(const Problem& packed, const Sequences& sequences, int64_t index) {
  const Sequence sequence = sequences[index];
  Problem problem = packed;
  static_cast<Attention&>(problem) = alone(static_cast<const Attention&>(packed), sequence);
  problem.sequence_starts = problem.kv_sequence_starts = nullptr;
  problem.sequences = problem.longest_sequence = problem.longest_kv_sequence = 0;
  const auto narrow = [](TensorView& view, const KeyRange& tokens) {
    if (view.tensor.data == nullptr) return;
    view.tensor.data = row_address(view, {0, 0, tokens.begin});
    view.tokens = tokens.size();
  };
  for (TensorView* view : {&problem.q, &problem.o, &problem.d_o, &problem.d_q})
    narrow(*view, sequence.queries);
  if (is_paged(problem)) {
    // The lengths of later batch entries lie farther apart than a table can say; each is seq_kv.
    const PageTable& table = packed.page_table;
    problem.page_table = {table.entries + index * table.stride, table.width, table.stride * packed.sequences};
  } else {
    for (TensorView* view : {&problem.k, &problem.v, &problem.d_k, &problem.d_v})
      narrow(*view, sequence.keys);
  }
  for (attnbench_scale* scale : {&problem.q_scale, &problem.k_scale, &problem.v_scale}) {
    if (scale->data != nullptr) scale->data += index * scale->sequence_stride;
    scale->sequence_stride *= packed.sequences;
  }
  return problem;
}

// Attention::keys_in_reach within the query's own sequence, both counted in the batch's tokens.
inline KeyRange keys_in_reach(const Attention& attention, const Sequences& sequences, int64_t query) {
  const Sequence sequence = sequences[sequences.index_of_query(query)];
  const KeyRange own = alone(attention, sequence).keys_in_reach(query - sequence.queries.begin);
  return {sequence.keys.begin + own.begin, sequence.keys.begin + own.end};
}

}  // namespace attnbench
