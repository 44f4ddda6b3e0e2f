#pragma once

#include <span>
#include <string>

#include "report/format.hpp"
#include "results/row.hpp"

namespace attnbench {

// One implementation's verdict on one case of `check`.
struct CheckedRow {
  Row row;
  std::string edge = {};     // the edge case, if it is one
  bool known_limit = false;  // wrong, on an edge case that does not bind this implementation
  std::string repeat = {};   // the command that checks it again

  bool passed() const { return row.timed() != nullptr; }
  bool failed() const { return is_failure(row.outcome) && !known_limit; }
};

// Tables and Markdown give totals, the known limits and the failures. CSV and JSON give every row.
std::string render_check(const std::string& device, std::span<const CheckedRow> rows, Format format,
                         const Terminal& terminal);

}  // namespace attnbench
