// What the two CPU implementations are built from: float tiles of tensors, their products, and their masking.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstdint>
#include <span>

#include "problem/sequences.hpp"
#include "problem/stored_rows.hpp"

namespace attnbench::cpu {

using Tile = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Three tiles of this many rows stay in the L2, and converting one costs little beside a product with it.
inline constexpr int64_t kTileTokens = 128;
static_assert(ATTNBENCH_MASK_BLOCK % kTileTokens == 0);

struct Head {
  int64_t batch = 0;
  int64_t index = 0;
};

using Range = KeyRange;  // of any tokens

// Tiles end at multiples of their size, so that each lies within one block of a block mask.
template <typename Visit>
void for_each_tile(const Range& whole, Visit visit) {
  for (int64_t begin = whole.begin; begin < whole.end;) {
    const int64_t end = std::min((begin / kTileTokens + 1) * kTileTokens, whole.end);
    visit(Range{begin, end});
    begin = end;
  }
}

template <typename Visit>
void for_each_head(const TensorView& view, Visit visit) {
  for (int64_t batch = 0; batch < view.batch; ++batch) {
    for (int64_t index = 0; index < view.heads; ++index) visit(Head{batch, index});
  }
}

// The query heads that read one KV head.
template <typename Visit>
void for_each_in_group(const Problem& problem, const Head& kv_head, Visit visit) {
  for (int64_t in_group = 0; in_group < problem.group(); ++in_group) {
    visit(Head{kv_head.batch, kv_head.index * problem.group() + in_group});
  }
}

inline Head kv_head_of(const Problem& problem, const Head& head) {
  return {head.batch, head.index / problem.group()};
}

// Under tf32 this keeps 10 bits of each mantissa, as a tensor core's operands do.
void load_tile(const TensorView& view, const Head& head, const Range& tokens, Tile& tile);
// The real values, through the page table. The tokens count from the start of the batch entry.
void load_tile(const StoredRows& rows, const Head& head, const Range& tokens, Tile& tile);
void store_tile(const TensorView& view, const Head& head, const Range& tokens, const Tile& tile);

// out = factor * a bT
void multiply_by_transposed(const Tile& a, const Tile& b, float factor, Tile& out);
// out += factor * a b
void add_product(const Tile& a, const Tile& b, float factor, Eigen::Ref<Tile> out);
// out += factor * aT b
void add_transposed_product(const Tile& a, const Tile& b, float factor, Tile& out);

// Of a packed problem.
Sequences sequences_of(const Problem& problem);

// The keys among `keys` that the band, their chunks and their sequences let some query of `queries` see;
// empty if there are none. The masks may hide more.
Range seen_keys(const Problem& problem, const Range& queries, const Range& keys);

// False if the block mask hides the block that holds this pair.
bool shows_block(const Problem& problem, int64_t query, int64_t key);

// `values` has an element for each of `keys`. This sets those that the masks hide from `query` to `hidden`.
void fill_masked(const Problem& problem, int64_t query, const Range& keys, float hidden, float* values);

// Both do nothing without a softcap. The second multiplies gradients by the cap's slope at the capped scores.
void apply_softcap(const Problem& problem, std::span<float> scores);
void apply_softcap_slope(const Problem& problem, const float* capped, std::span<float> gradients);

template <typename Dense>
std::span<float> elements_of(Dense& dense) {
  return {dense.data(), static_cast<size_t>(dense.size())};
}

// Zeroes the elements that dropout drops, and scales up the others.
void apply_dropout(const Problem& problem, const RowId& query, const Range& keys, float* values);

}  // namespace attnbench::cpu
