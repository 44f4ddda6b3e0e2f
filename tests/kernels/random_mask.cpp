#include "random_mask.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace attnbench::kernels {
namespace {

int mask_blocks(int tokens) {
  return (tokens + ATTNBENCH_MASK_BLOCK - 1) / ATTNBENCH_MASK_BLOCK;
}

std::pair<int, int> query_and_key(const Mask& mask, int row, int column) {
  return mask.keys_are_rows ? std::pair(column, row) : std::pair(row, column);
}

template <typename T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

// Any value but 0 shows.
std::vector<uint8_t> random_bytes(Dice& dice, int count) {
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = dice.among({0, 0, 1, 1, 128});
  return bytes;
}

// Some sequences are empty, and some tokens in none.
std::vector<int32_t> random_starts(Dice& dice, int seq, int cuts) {
  std::vector<int32_t> starts{dice.among({0, 0, 0, dice.between(0, seq)}),
                              dice.among({seq, seq, dice.between(0, seq)})};
  for (int left = cuts; left > 0; --left) {
    starts.push_back(dice.one_in(4) ? starts[dice.between(0, static_cast<int>(starts.size()) - 1)]
                                    : dice.between(0, seq));
  }
  std::sort(starts.begin(), starts.end());
  return starts;
}

}  // namespace

bool Mask::in_reach(int row, int column) const {
  if (row < 0 || row >= rows() || column < 0 || column >= columns()) return false;
  const auto [query, key] = query_and_key(*this, row, column);
  const std::vector<int32_t> queries = starts.empty() ? std::vector<int32_t>{0, seq} : starts;
  const std::vector<int32_t> keys = !bounds.empty()      ? bounds
                                    : starts.empty()     ? std::vector<int32_t>{0, seq_kv}
                                    : key_starts.empty() ? starts
                                                         : key_starts;
  if (query < queries.front() || query >= queries.back()) return false;
  size_t own = 0;
  while (queries[own + 1] <= query) ++own;
  if (key < keys[own] || key >= keys[own + 1]) return false;
  const size_t corner = top_left ? own : own + 1;
  const int diagonal = top_left && starts.empty() ? query : keys[corner] + query - queries[corner];
  if (chunk != 0 && (diagonal < keys[own] || (diagonal - keys[own]) / chunk != (key - keys[own]) / chunk))
    return false;
  const int ahead = key - diagonal;
  if (causal && ahead > 0) return false;
  return window == 0 || std::abs(ahead) < window;
}

bool Mask::block_shows(int row, int column) const {
  const auto [query, key] = query_and_key(*this, row, column);
  return blocks.empty() ||
         blocks.at(query / ATTNBENCH_MASK_BLOCK * mask_blocks(seq_kv) + key / ATTNBENCH_MASK_BLOCK) != 0;
}

bool Mask::visible(int row, int column) const {
  const auto [query, key] = query_and_key(*this, row, column);
  return in_reach(row, column) && block_shows(row, column) &&
         (pairs.empty() || pairs.at(query * seq_kv + key) != 0);
}

Pattern Mask::pattern() const {
  Problem problem;
  problem.seq = seq;
  problem.seq_kv = seq_kv;
  problem.causal = causal;
  problem.causal_align = top_left ? CausalAlign::kTopLeft : CausalAlign::kBottomRight;
  problem.window = window;
  problem.chunk = chunk;
  if (!bounds.empty()) {
    problem.kv_starts = &bounds.front();
    problem.kv_lengths = &bounds.back();
  }
  problem.sequence_starts = data_or_null(starts);
  problem.kv_sequence_starts = data_or_null(key_starts);
  problem.sequences = starts.empty() ? 0 : std::ssize(starts) - 1;
  problem.block_mask = data_or_null(blocks);
  problem.mask = data_or_null(pairs);
  Pattern pattern = keys_are_rows ? pattern_of(problem).transposed() : pattern_of(problem);
  if (!pattern.segments.any()) return pattern;
  ranges.resize(rows());
  for (int row = 0; row < rows(); ++row) ranges[row] = pattern.segments.search(pattern.band, 0, row);
  pattern.ranges = ranges.data();
  return pattern;
}

std::string Mask::describe() const {
  std::ostringstream text;
  text << "seq " << seq << ", seq_kv " << seq_kv << ", window " << window << ", chunk " << chunk;
  if (!bounds.empty()) text << ", keys " << bounds[0] << " to " << bounds[1];
  if (causal) text << ", causal";
  if (top_left) text << ", top-left";
  if (keys_are_rows) text << ", transposed";
  if (!blocks.empty()) text << ", block mask";
  if (!pairs.empty()) text << ", mask of pairs";
  if (!starts.empty()) text << ", starts";
  for (const int32_t start : starts) text << ' ' << start;
  if (!key_starts.empty()) text << ", key starts";
  for (const int32_t start : key_starts) text << ' ' << start;
  return text.str();
}

Mask random_band(Dice& dice, int longest) {
  Mask mask{.seq = dice.between(1, longest), .seq_kv = dice.between(1, longest)};
  if (dice.one_in(3)) mask.seq_kv = mask.seq;
  if (dice.one_in(8)) mask.seq = 1;
  mask.causal = dice.one_in(2);
  mask.top_left = dice.one_in(2);
  mask.window = dice.among({0, 0, dice.between(1, 4), dice.between(1, longest)});
  mask.keys_are_rows = dice.one_in(2);
  return mask;
}

Mask random_pattern(Dice& dice, int longest) {
  Mask mask = random_band(dice, longest);
  if (dice.one_in(2)) {
    const int cuts = dice.between(0, 6);
    if (dice.one_in(2)) {
      mask.key_starts = random_starts(dice, mask.seq_kv, cuts);
    } else {
      mask.seq = mask.seq_kv;
    }
    mask.starts = random_starts(dice, mask.seq, cuts);
  } else if (dice.one_in(2)) {
    mask.bounds = random_starts(dice, mask.seq_kv, 0);
  }
  mask.chunk = dice.among({0, 0, 0, dice.between(1, 4), dice.between(1, longest)});
  if (dice.one_in(2)) mask.blocks = random_bytes(dice, mask_blocks(mask.seq) * mask_blocks(mask.seq_kv));
  if (dice.one_in(4)) mask.pairs = random_bytes(dice, mask.seq * mask.seq_kv);
  return mask;
}

}  // namespace attnbench::kernels
