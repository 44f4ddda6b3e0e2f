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

// Some sequences are empty.
std::vector<int32_t> random_starts(Dice& dice, int seq) {
  std::vector<int32_t> starts{0, seq};
  for (int left = dice.between(0, 6); left > 0; --left) {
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
  const int ahead = key - query - (top_left ? 0 : seq_kv - seq);
  if (causal && ahead > 0) return false;
  if (window > 0 && std::abs(ahead) >= window) return false;
  for (const int32_t start : starts) {
    if ((query < start) != (key < start)) return false;
  }
  return true;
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
  const Pattern by_query =
      make_pattern(make_band(seq, seq_kv, causal, top_left ? 0 : seq_kv - seq, window),
                   {.sequence_starts = data_or_null(starts),
                    .sequences = starts.empty() ? 0 : static_cast<int64_t>(starts.size()) - 1,
                    .block_mask = data_or_null(blocks),
                    .mask = data_or_null(pairs)});
  return keys_are_rows ? by_query.transposed() : by_query;
}

std::string Mask::describe() const {
  std::ostringstream text;
  text << "seq " << seq << ", seq_kv " << seq_kv << ", window " << window;
  if (causal) text << ", causal";
  if (top_left) text << ", top-left";
  if (keys_are_rows) text << ", transposed";
  if (!blocks.empty()) text << ", block mask";
  if (!pairs.empty()) text << ", mask of pairs";
  if (!starts.empty()) text << ", starts";
  for (const int32_t start : starts) text << ' ' << start;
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
    mask.seq = mask.seq_kv;
    mask.starts = random_starts(dice, mask.seq);
  }
  if (dice.one_in(2)) mask.blocks = random_bytes(dice, mask_blocks(mask.seq) * mask_blocks(mask.seq_kv));
  if (dice.one_in(4)) mask.pairs = random_bytes(dice, mask.seq * mask.seq_kv);
  return mask;
}

}  // namespace attnbench::kernels
