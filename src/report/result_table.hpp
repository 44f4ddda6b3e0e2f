// The main table of `run` and `report`.
#pragma once

#include <cstdint>

#include "report/document.hpp"
#include "report/view.hpp"

namespace attnbench {

enum class Arrangement : std::uint8_t {
  kSideBySide,           // a line for each case
  kStackedWithVariants,  // a line for each case and implementation, naming the kernel that ran
  kStacked,
};

// The first arrangement in which every sheet's table is at most `width` characters wide.
Arrangement arrangement_within(const View& view, std::size_t width);

// For pages, which have no fixed width.
Arrangement page_arrangement(const View& view);

Section result_table(const View& view, const Sheet& sheet, Arrangement arrangement);

// Explains the columns, and the marks that the view uses.
Section result_legend(const View& view);

// "ok", "OOM", "n/s" or a failure's name.
Cell status_cell(const Outcome& outcome);

}  // namespace attnbench
