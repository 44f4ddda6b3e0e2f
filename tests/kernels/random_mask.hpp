// Seeded masks, each with a pair-by-pair definition that shares no code with kernels/geometry.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "geometry/pattern.hpp"

namespace attnbench::kernels {

// Gives the same numbers under every standard library, which the standard distributions do not.
class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(engine_() % (int64_t{most} - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  int among(std::initializer_list<int> values) {
    return values.begin()[between(0, static_cast<int>(values.size()) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

struct Mask {
  int seq;
  int seq_kv;
  bool causal = false;
  bool top_left = false;
  int64_t window = 0;
  int chunk = 0;
  bool keys_are_rows = false;
  std::vector<int32_t> bounds;  // kv_starts and kv_lengths of the one batch entry; empty for none
  // As in attnbench_pattern; empty for none.
  std::vector<int32_t> starts;
  std::vector<int32_t> key_starts;  // empty if they are the queries'
  std::vector<uint8_t> blocks;
  std::vector<uint8_t> pairs;
  mutable std::vector<Range> ranges;  // what RowIndex makes on the device

  [[nodiscard]] int rows() const { return keys_are_rows ? seq_kv : seq; }
  [[nodiscard]] int columns() const { return keys_are_rows ? seq : seq_kv; }

  // The definition: what the window, the diagonal and the sequences allow, and what the bytes leave of that.
  [[nodiscard]] bool in_reach(int row, int column) const;
  [[nodiscard]] bool block_shows(int row, int column) const;
  [[nodiscard]] bool visible(int row, int column) const;

  // What a kernel is given. It points into this mask.
  [[nodiscard]] Pattern pattern() const;
  [[nodiscard]] std::string describe() const;
};

// Causal or not, in either alignment and either orientation, with or without a window.
Mask random_band(Dice& dice, int longest);

// Adds any of packed sequences or bounds, chunks, a block mask and a mask of pairs.
Mask random_pattern(Dice& dice, int longest);

}  // namespace attnbench::kernels
