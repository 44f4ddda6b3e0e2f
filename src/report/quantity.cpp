#include "report/quantity.hpp"

#include <fmt/format.h>

#include <limits>

#include "report/colours.hpp"
#include "report/io_model.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "spec/knobs.hpp"

namespace attnbench {
namespace {

template <double (*kRateOf)(const Row&, double ms)>
std::optional<Figure> rate_figure(const Reading& reading) {
  if (!reading.ms) return std::nullopt;
  const Row& row = *reading.row;
  Figure rate{kRateOf(row, reading.ms->value)};
  if (const auto& spread = reading.ms->spread)
    rate.spread = {kRateOf(row, spread->high), kRateOf(row, spread->low)};
  return rate;
}

double row_samples(const Row& row, double ms) {
  return samples_per_second(row.problem, ms);
}
double row_tflops(const Row& row, double ms) {
  return tflops(row.problem, ms);
}
double row_gbps(const Row& row, double ms) {
  return modelled_gbps(row.problem, scores_of(row), ms);
}

std::optional<Figure> peak_figure(const Reading& reading) {
  if (!reading.ms || reading.row->timed()->peak_bytes == 0) return std::nullopt;
  return Figure{static_cast<double>(reading.row->timed()->peak_bytes)};
}

std::string plain_figure(double value) {
  return format_figure(value);
}

}  // namespace

std::string Quantity::text(const Reading* reading) const {
  if (reading == nullptr) return "not run";
  if (!reading->ms) return status_cell(reading->row->outcome).text;
  const std::optional<Figure> figure = figure_of(*reading);
  if (!figure) return kind == ChartKind::kMemory ? "0 B" : "-";
  return (reading->warning.empty() ? "" : "!") + format(figure->value);
}

std::string Quantity::tooltip(const Reading* reading) const {
  if (reading == nullptr) return text(reading);
  std::string tip =
      fmt::format("{}: {} ({})", reading->row->impl, text(reading), describe(reading->row->problem));
  for (const std::string& remark : remarks_on(*reading)) tip += "; " + remark;
  return tip;
}

Quantity quantity_of(ChartKind kind, const View& view, const Table& table) {
  const ResultFile& file = *view.file;
  const Roof roof = roof_for(file.environment.ceilings, table.first_case().dtype).value_or(Roof{});
  const auto capacity =
      static_cast<double>(file.settings.mem_limit_bytes.value_or(file.environment.memory_bytes));
  switch (kind) {
    case ChartKind::kTime:
      return {kind, view.statistic == Statistic::kMin ? "Minimum time" : "Time",
              [](const Reading& reading) { return reading.ms; }, [](double ms) { return format_time(ms); }};
    case ChartKind::kSamples:
      return {kind, "Samples/s", rate_figure<row_samples>, plain_figure};
    case ChartKind::kTflops:
      return {kind,
              "TFLOP/s",
              rate_figure<row_tflops>,
              plain_figure,
              {roof.gemm_tflops, "measured GEMM, " + format_figure(roof.gemm_tflops)}};
    case ChartKind::kGbps:
      return {kind,
              "Modelled GB/s",
              rate_figure<row_gbps>,
              plain_figure,
              {roof.copy_gbps, "measured copy, " + format_figure(roof.copy_gbps)}};
    case ChartKind::kSpeedup:
      return {kind,
              "Speed-up over " + view.baseline,
              [](const Reading& reading) { return reading.speedup; },
              [](double ratio) { return format_ratio(ratio) + "x"; },
              {1, "", std::numeric_limits<double>::infinity()}};
    case ChartKind::kMemory:
      return {kind,
              "Peak memory",
              peak_figure,
              format_size,
              {capacity, format_size(capacity) + " available", 32}};
    case ChartKind::kRoofline:
      break;
  }
  return {kind, "Roofline in TFLOP/s", rate_figure<row_tflops>, plain_figure};
}

const Reading* Plotted::in(const CaseView& c) const {
  const Reading* best = nullptr;
  for (const Reading& reading : c.readings) {
    if (!answers_to(reading.row->impl, name)) continue;
    if (best == nullptr || (reading.ms && (!best->ms || reading.ms->value < best->ms->value)))
      best = &reading;
  }
  return best;
}

std::vector<Plotted> plotted_impls(const View& view) {
  // Those that were sliced away count too, so that a slice keeps the colours of the whole.
  std::set<std::string_view> names;
  for (const Row& row : view.file->rows) names.insert(without_knobs(row.impl));
  const auto colours = colours_for(names);
  OrderedMap<std::string_view, std::vector<std::string_view>> settings;
  for (const std::string& impl : view.impls) settings[without_knobs(impl)].push_back(impl);
  std::vector<Plotted> impls;
  for (const auto& [name, own] : settings) {
    impls.push_back(
        {std::string(name),
         own.size() == 1 ? std::string(own.front()) : fmt::format("{}, best of {}", name, own.size()),
         colours.at(name)});
  }
  return impls;
}

}  // namespace attnbench
