#include "cpu/tiles.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/rows.hpp"
#include "geometry/dropout.hpp"

namespace attnbench::cpu {
namespace {

float round_to_tf32(float value) {
  constexpr uint32_t kDroppedBits = (1U << 13U) - 1;
  if (std::isnan(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + kDroppedBits / 2 + 1) & ~kDroppedBits);
}

RowId in_its_sequence(const StoredRows& rows, const RowId& row) {
  if (rows.starts == nullptr) return row;
  const int64_t index =
      std::upper_bound(rows.starts, rows.starts + rows.sequences, row.token) - rows.starts - 1;
  return {row.batch * rows.sequences + index, row.head, row.token - rows.starts[index]};
}

}  // namespace

void load_tile(const TensorView& view, const Head& head, const Range& tokens, Tile& tile) {
  load_tile(StoredRows{.view = view}, head, tokens, tile);
}

void load_tile(const StoredRows& rows, const Head& head, const Range& tokens, Tile& tile) {
  tile.resize(tokens.size(), rows.view.head_dim);
  for (int64_t row = 0; row < tokens.size(); ++row) {
    read_row(rows, in_its_sequence(rows, {head.batch, head.index, tokens.begin + row}), tile.row(row).data());
  }
  if (rows.view.dtype == Dtype::kTf32)
    std::transform(tile.data(), tile.data() + tile.size(), tile.data(), round_to_tf32);
}

void store_tile(const TensorView& view, const Head& head, const Range& tokens, const Tile& tile) {
  for (int64_t row = 0; row < tokens.size(); ++row) {
    write_row(view, {head.batch, head.index, tokens.begin + row}, tile.row(row).data());
  }
}

void multiply_by_transposed(const Tile& a, const Tile& b, float factor, Tile& out) {
  out.noalias() = factor * a * b.transpose();
}

void add_product(const Tile& a, const Tile& b, float factor, Eigen::Ref<Tile> out) {
  out.noalias() += factor * a * b;
}

void add_transposed_product(const Tile& a, const Tile& b, float factor, Tile& out) {
  out.noalias() += factor * a.transpose() * b;
}

Sequences sequences_of(const Problem& problem) {
  const auto offsets = [&](const int32_t* starts) {
    return std::span(starts, starts == nullptr ? 0 : problem.sequences + 1);
  };
  return {offsets(problem.sequence_starts), offsets(problem.kv_sequence_starts)};
}

Range seen_keys(const Problem& problem, const Range& queries, const Range& keys) {
  const auto reach = [&](int64_t query) {
    return is_packed(problem) ? keys_in_reach(problem, sequences_of(problem), query)
                              : problem.keys_in_reach(query);
  };
  Range seen = {std::max(keys.begin, reach(queries.begin).begin),
                std::min(keys.end, reach(queries.end - 1).end)};
  seen.begin = std::min(seen.begin, keys.end);
  seen.end = std::max(seen.end, seen.begin);
  return seen;
}

bool shows_block(const Problem& problem, int64_t query, int64_t key) {
  constexpr int64_t kBlock = ATTNBENCH_MASK_BLOCK;
  const uint8_t* blocks = problem.block_mask;
  return blocks == nullptr ||
         blocks[query / kBlock * kernels::ceil_div(problem.seq_kv, kBlock) + key / kBlock] != 0;
}

void fill_masked(const Problem& problem, int64_t query, const Range& keys, float hidden, float* values) {
  const uint8_t* mask = problem.mask;
  if (mask == nullptr && problem.block_mask == nullptr) return;
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    if (!shows_block(problem, query, key) || (mask != nullptr && mask[query * problem.seq_kv + key] == 0)) {
      values[key - keys.begin] = hidden;
    }
  }
}

void apply_softcap(const Problem& problem, std::span<float> scores) {
  const auto cap = static_cast<float>(problem.softcap);
  if (cap == 0) return;
  for (float& score : scores) score = cap * std::tanh(score / cap);
}

void apply_softcap_slope(const Problem& problem, const float* capped, std::span<float> gradients) {
  const auto cap = static_cast<float>(problem.softcap);
  if (cap == 0) return;
  for (size_t i = 0; i < gradients.size(); ++i) gradients[i] *= (1 - capped[i] / cap) * (1 + capped[i] / cap);
}

void apply_dropout(const Problem& problem, const RowId& query, const Range& keys, float* values) {
  if (!has_dropout(problem)) return;
  const kernels::Dropout dropout(problem.dropout, problem.dropout_seed);
  const int64_t head_index = query.batch * problem.heads + query.head;
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    values[key - keys.begin] *= dropout.keeps(head_index, query.token, key) ? dropout.scale<float>() : 0;
  }
}

}  // namespace attnbench::cpu
