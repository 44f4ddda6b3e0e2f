// The charts.
#pragma once

#include <span>

#include "report/chart/chart.hpp"
#include "report/series.hpp"
#include "report/view.hpp"

namespace attnbench {

// The series of a sheet that share a chart: at most kSeriesStyles.
struct Panel {
  const View& view;
  const Sheet& sheet;
  const SheetSeries& all;
  std::span<const Series> series;
};

Chart time_chart(const Panel& panel);
Chart samples_chart(const Panel& panel);
Chart tflops_chart(const Panel& panel);
Chart speedup_chart(const Panel& panel);
Chart memory_chart(const Panel& panel);
Chart roofline_chart(const Panel& panel);

}  // namespace attnbench
