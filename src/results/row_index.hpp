#pragma once

#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "results/row.hpp"

namespace attnbench {

// Finds rows by their identity. The rows must outlive the index.
class RowIndex {
 public:
  // Throws InputError if two rows have the same case and implementation.
  explicit RowIndex(std::span<const Row> rows);

  // Null if there is no such row.
  [[nodiscard]] const Row* find(const Case& spec, std::string_view impl) const;

  // Null also if the row has no time.
  [[nodiscard]] const Timed* find_timed(const Case& spec, std::string_view impl) const;

 private:
  std::map<std::pair<Case, std::string_view>, const Row*> rows_;
};

// Throws InputError, with the nearest name, unless some row is of `impl`.
void require_impl(std::span<const Row> rows, std::string_view impl);

}  // namespace attnbench
