// What `report` prints.
#pragma once

#include <string>
#include <vector>

#include "report/chart/sheet_charts.hpp"
#include "report/format.hpp"
#include "report/view.hpp"

namespace attnbench {

struct ReportOptions {
  ViewOptions view{};
  std::vector<ChartKind> charts = {ChartKind::kTime,    ChartKind::kSamples, ChartKind::kTflops,
                                   ChartKind::kSpeedup, ChartKind::kMemory,  ChartKind::kRoofline};
  bool brief = false;  // in table and md, only what `run` prints
};

// In any format but junit. Throws InputError for an unknown baseline, and if the options leave nothing to
// show.
std::string render_report(const ResultFile& file, const ReportOptions& options, Format format,
                          const Terminal& terminal);

}  // namespace attnbench
