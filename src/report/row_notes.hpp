// The notes under a table: why a row has no time, or why its time needs care.
#pragma once

#include <string>
#include <vector>

#include "report/axis_columns.hpp"
#include "report/view.hpp"

namespace attnbench {

// Whether the row is ok but has a note.
bool has_caveat(const Row& row);

// A note that several cases or implementations share is given once.
std::vector<std::string> row_notes(const Sheet& sheet, const AxisColumns& axes);

}  // namespace attnbench
