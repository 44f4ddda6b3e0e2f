// How a result file records `run --profile`. The mark is on each row, so it survives merging and slicing.
#pragma once

#include <string>
#include <string_view>

#include "results/row.hpp"

namespace attnbench {

inline constexpr std::string_view kProfiledNote = "profiled: the time is that of one first launch";

inline bool is_profiled(const Row& row) {
  return row.note.find(kProfiledNote) != std::string::npos;
}

}  // namespace attnbench
