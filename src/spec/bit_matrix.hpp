#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace attnbench {

// A mask at one bit an entry. It starts as all zeros.
class BitMatrix {
 public:
  BitMatrix(std::int64_t rows, std::int64_t columns);

  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }

  bool at(std::int64_t row, std::int64_t column) const {
    return (words_[word_of(row, column)] & bit_of(column)) != 0;
  }
  void set(std::int64_t row, std::int64_t column, bool value) {
    words_[word_of(row, column)] |= value ? bit_of(column) : 0;
  }

  // The ones among the columns [begin, end) of a row, and in all.
  std::int64_t count(std::int64_t row, std::int64_t begin, std::int64_t end) const;
  std::int64_t count() const;

  // Of the shape and the entries.
  std::uint64_t hash() const;

  // Row by row, a byte an entry.
  std::vector<std::uint8_t> to_bytes() const;

 private:
  static constexpr std::int64_t kWordBits = 64;

  static std::uint64_t bit_of(std::int64_t column) { return std::uint64_t{1} << (column % kWordBits); }
  std::size_t word_of(std::int64_t row, std::int64_t column) const {
    return static_cast<std::size_t>(row * row_words_ + column / kWordBits);
  }

  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t row_words_;
  std::vector<std::uint64_t> words_;
};

}  // namespace attnbench
