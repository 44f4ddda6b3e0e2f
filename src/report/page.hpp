#pragma once

#include <span>
#include <string>

#include "report/chart/sheet_charts.hpp"
#include "report/view.hpp"

namespace attnbench {

// One HTML file with no script, which loads nothing.
std::string html_page(const View& view, std::span<const ChartKind> kinds);

}  // namespace attnbench
