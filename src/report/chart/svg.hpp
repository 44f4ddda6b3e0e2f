#pragma once

#include <span>
#include <string>
#include <string_view>

#include "report/chart/chart.hpp"

namespace attnbench {

// The CSS that charts need, for light and dark.
std::string_view chart_styles();

// An <svg> element for a page that has those styles.
std::string inline_svg(const Chart& chart);

// A whole SVG file, with the charts in two columns and `note` under them.
std::string svg_file(std::span<const Chart> charts, const std::string& note);

}  // namespace attnbench
