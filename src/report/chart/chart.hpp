// A chart in the data's own units, before it is drawn. All text is raw.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/chart/scale.hpp"
#include "results/statistics.hpp"

namespace attnbench {

// A chart tells this many series apart, by dashes and marker shapes.
inline constexpr std::size_t kSeriesStyles = 5;

// Colour stands for the implementation, and style for the series. A legend's entry shows one of the two.
struct Pen {
  std::optional<std::size_t> colour{};
  std::size_t style = 0;
  bool is_cross = false;  // for what did not run
};

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::optional<Interval> band{};
  std::string tooltip{};
};

struct Trace {
  Pen pen;
  std::vector<ChartPoint> points{};
  bool is_joined = true;
};

// A reference line.
struct Guide {
  std::vector<ChartPoint> points;
  std::string label;
};

// Shades everything from `x` on.
struct Wall {
  double x = 0;
  std::size_t colour = 0;
  std::string label;
};

struct LegendEntry {
  Pen pen;
  std::string label;
};

struct Chart {
  std::string title{};
  std::string subtitle{};
  std::string x_label{};
  Scale x{};
  Scale y{};
  std::vector<Trace> traces{};
  std::vector<Guide> guides{};
  std::optional<Wall> wall{};
  std::vector<LegendEntry> legend{};
};

}  // namespace attnbench
