#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "report/axis_columns.hpp"
#include "report/io_model.hpp"
#include "report/plot_forms.hpp"
#include "report/text.hpp"

namespace attnbench {
namespace {

// Beyond this spread, a linear axis would flatten the small speed-ups.
constexpr double kMostLinearSpread = 20;

// A reading's point, if it has one. Its x is the length, unless set.
using PointOf = std::function<std::optional<ChartPoint>(const Reading&)>;

// A line breaks at a length that has no point.
void add_series_traces(LinePlot& plot, const Panel& panel, const Series& series, const Plotted& impl, Pen pen,
                       const PointOf& point_of) {
  bool is_open = false;
  for (const CaseView* c : series.cases) {
    const Reading* reading = impl.in(*c);
    std::optional<ChartPoint> point = reading != nullptr ? point_of(*reading) : std::nullopt;
    if (point) {
      if (point->x == 0) point->x = static_cast<double>(panel.all.length_of(*c));
      if (!is_open) plot.traces.push_back({.pen = pen, .is_joined = !pen.is_cross});
      plot.traces.back().points.push_back(std::move(*point));
    }
    is_open = point.has_value();
  }
}

void add_traces(LinePlot& plot, const Panel& panel, const Quantity& quantity, const PointOf& point_of,
                bool as_crosses = false) {
  for (const Plotted& impl : panel.impls) {
    if (!is_drawn(impl, quantity, panel.view)) continue;
    for (std::size_t i = 0; i < panel.series.size(); ++i) {
      add_series_traces(plot, panel, panel.series[i], impl,
                        {impl.colour, panel.labels.empty() ? 0 : i, as_crosses}, point_of);
    }
  }
}

std::optional<ChartPoint> figure_point(const Quantity& quantity, const Reading& reading) {
  const std::optional<Figure> figure = quantity.of(&reading);
  if (!figure) return std::nullopt;
  return ChartPoint{.y = figure->value, .spread = figure->spread, .tooltip = quantity.tooltip(&reading)};
}

std::vector<double> y_values(const LinePlot& plot) {
  std::vector<double> values;
  for (const Trace& trace : plot.traces) {
    for (const ChartPoint& point : trace.points) {
      values.push_back(point.y);
      if (point.spread) values.insert(values.end(), {point.spread->low, point.spread->high});
    }
  }
  for (const Guide& guide : plot.guides) values.push_back(guide.points.back().y);
  return values;
}

// Crosses at the bytes needed, and a wall at the first of them.
void add_ooms(LinePlot& plot, const Panel& panel, const Quantity& quantity) {
  const PointOf needs = [&](const Reading& reading) -> std::optional<ChartPoint> {
    const auto* oom = std::get_if<OutOfMemory>(&reading.row->outcome);
    if (oom == nullptr || oom->needed_bytes == 0) return std::nullopt;
    const auto bytes = static_cast<double>(oom->needed_bytes);
    return ChartPoint{.y = bytes, .tooltip = quantity.tooltip(&reading) + "; needs " + format_size(bytes)};
  };
  add_traces(plot, panel, quantity, needs, true);
  for (const Trace& trace : plot.traces) {
    const double x = trace.points.front().x;
    if (!trace.pen.is_cross || (plot.shading && x >= plot.shading->x)) continue;
    const Plotted& impl = *std::ranges::find(panel.impls, trace.pen.colour.value_or(0), &Plotted::colour);
    plot.shading = {x, impl.colour, "first OOM: " + impl.name};
  }
}

Scale y_scale(ChartKind kind, std::vector<double> values) {
  if (kind == ChartKind::kMemory) return byte_scale(values);
  if (kind == ChartKind::kTflops || kind == ChartKind::kGbps) {
    values.push_back(0);
    return linear_scale(values);
  }
  const auto [least, most] = std::ranges::minmax(values);
  const bool is_linear = kind == ChartKind::kSpeedup && most / least <= kMostLinearSpread;
  Scale scale = is_linear ? linear_scale(values) : decade_scale(values);
  for (Tick& tick : scale.ticks) {
    const TimeUnit unit = unit_of_time(tick.value);
    if (kind == ChartKind::kTime) tick.label = fmt::format("{:g} {}", tick.value * unit.per_ms, unit.name);
    if (kind == ChartKind::kSpeedup) tick.label += 'x';
  }
  return scale;
}

Chart with_legend(LinePlot plot, const Panel& panel, const Quantity& quantity) {
  for (const Plotted& impl : panel.impls) {
    if (std::ranges::any_of(plot.traces, [&](const Trace& trace) { return trace.pen.colour == impl.colour; }))
      plot.legend.push_back({{.colour = impl.colour}, impl.label});
  }
  std::string about = panel.shared;
  if (panel.labels.size() == 1) {
    extend_phrase(about, panel.labels.front());
  } else {
    for (std::size_t i = 0; i < panel.labels.size(); ++i)
      plot.legend.push_back({{.style = i}, panel.labels[i]});
  }
  if (plot.shading) plot.legend.push_back({{.is_cross = true}, "OOM, at the bytes needed"});
  Chart chart = titled_chart(panel.view, panel.table, quantity.name, about);
  chart.plot = std::move(plot);
  return chart;
}

}  // namespace

std::optional<Chart> line_chart(const Panel& panel, const Quantity& quantity) {
  std::vector<double> lengths;
  bool batch_follows = false;
  for (const Series& series : panel.series) {
    for (const CaseView* c : series.cases) lengths.push_back(static_cast<double>(panel.all.length_of(*c)));
    batch_follows = batch_follows || series.shared.origin.tokens > 0;
  }
  LinePlot plot{
      .x_label = fmt::format("{}{}", panel.all.length_name(), batch_follows ? " (batch = tokens / seq)" : ""),
      .x = length_scale(lengths)};
  add_traces(plot, panel, quantity, [&](const Reading& reading) { return figure_point(quantity, reading); });
  if (quantity.kind == ChartKind::kMemory) add_ooms(plot, panel, quantity);
  if (plot.traces.empty()) return std::nullopt;
  if (const Level& level = quantity.level; level.is_near(std::ranges::max(y_values(plot))))
    plot.guides.push_back({{{plot.x.low, level.value}, {plot.x.high, level.value}}, level.label});
  plot.y = y_scale(quantity.kind, y_values(plot));
  return with_legend(std::move(plot), panel, quantity);
}

std::optional<Chart> roofline_chart(const Panel& panel, const Quantity& quantity) {
  LinePlot plot{.x_label = "FLOP per modelled HBM byte"};
  std::vector<double> intensities;
  add_traces(plot, panel, quantity, [&](const Reading& reading) {
    std::optional<ChartPoint> point = figure_point(quantity, reading);
    if (point)
      point->x =
          intensities.emplace_back(arithmetic_intensity(reading.row->problem, scores_of(*reading.row)));
    return point;
  });
  if (plot.traces.empty()) return std::nullopt;
  for (Trace& trace : plot.traces) trace.is_joined = false;
  const auto roof = roof_for(panel.view.file->environment.ceilings, panel.table.first_case().dtype);
  if (roof) intensities.insert(intensities.end(), {roof->ridge() / 2, roof->ridge() * 2});
  plot.x = decade_scale(intensities);
  std::vector<double> values = y_values(plot);
  if (roof) {
    const double top = roof->gemm_tflops;
    const ChartPoint foot{plot.x.low, top * plot.x.low / roof->ridge()};
    plot.guides.push_back({{foot, {roof->ridge(), top}, {plot.x.high, top}}, describe(*roof)});
    values.insert(values.end(), {foot.y, top * 1.05});
  }
  plot.y = decade_scale(values);
  Chart chart = with_legend(std::move(plot), panel, quantity);
  if (!roof) chart.footnote = "No ceilings were measured.";
  return chart;
}

}  // namespace attnbench
