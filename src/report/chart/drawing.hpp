#pragma once

#include <string>

#include "report/chart/chart.hpp"

namespace attnbench {

inline constexpr double kChartWidth = 560;

// SVG elements, with the origin at the chart's top left.
struct Drawing {
  std::string elements;
  double height = 0;  // grows with the legend
};

Drawing draw_chart(const Chart& chart);

}  // namespace attnbench
