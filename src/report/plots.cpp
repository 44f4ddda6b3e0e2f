#include "report/plots.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "report/axis_columns.hpp"
#include "report/io_model.hpp"
#include "report/plot_forms.hpp"

namespace attnbench {
namespace {

constexpr std::size_t kMostCharts = 300;
constexpr std::size_t kMostLines = 8;
constexpr std::size_t kMostImplsAsLines = 8;  // more colours are hard to tell apart
constexpr std::size_t kMostBarRows = 40;
constexpr std::size_t kLeastMappedHeadDims = 3;

// Calls `use` on even parts of the panel's series.
template <class Use>
void for_each_part(const Panel& whole, std::size_t most, Use use) {
  for (std::size_t first = 0; first < whole.series.size();) {
    const std::size_t count = even_share(whole.series.size() - first, most);
    Panel part = whole;
    part.series = whole.series.subspan(first, count);
    part.labels = whole.labels.subspan(first, count);
    use(part);
    first += count;
  }
}

// Series that differ only in head_dim, and in the heads that follow from it.
struct HeadDimGrids {
  std::vector<PlannedCase> shared;
  std::vector<std::vector<Series>> series;
};

// None, unless every series is in a grid that is worth a map.
HeadDimGrids head_dim_grids(std::span<const Series> sweeps) {
  OrderedMap<CaseKey, std::pair<PlannedCase, std::vector<Series>>> by_key;
  for (const Series& series : sweeps) {
    PlannedCase shared = series.shared;
    Case& problem = shared.problem;
    problem.head_dim = 0;
    if (shared.origin.hidden > 0) {
      if (problem.kv_heads == problem.heads) problem.kv_heads = 0;
      problem.heads = 0;
    }
    auto& [part, members] = by_key[key_of(shared)];
    part = shared;
    members.push_back(series);
  }
  HeadDimGrids grids;
  for (const auto& [key, grid] : by_key) {
    std::set<std::int64_t> head_dims;
    for (const Series& series : grid.second) head_dims.insert(series.shared.problem.head_dim);
    if (head_dims.size() < std::max(kLeastMappedHeadDims, grid.second.size())) return {};
    grids.shared.push_back(grid.first);
    grids.series.push_back(grid.second);
  }
  return grids;
}

// Its values stay within a factor of ten or so over a whole sweep, which colours can show.
bool is_rate_or_ratio(const Quantity& quantity) {
  return quantity.kind == ChartKind::kTflops || quantity.kind == ChartKind::kGbps ||
         quantity.kind == ChartKind::kSpeedup;
}

bool is_mostly_memory_bound(const View& view, std::span<const Series> all) {
  std::int64_t lead = 0;
  for (const Series& series : all) {
    for (const CaseView* c : series.cases)
      lead += is_memory_bound(c->planned.problem, view.file->environment.ceilings) ? 1 : -1;
  }
  return lead >= 0;
}

}  // namespace

Chart titled_chart(const View& view, const Table& table, const std::string& name, const std::string& about) {
  Chart chart{.title = name + ": " + table.title, .subtitle = device_label(view.file->environment)};
  extend_phrase(chart.subtitle, about);
  return chart;
}

ChartMaker::ChartMaker(const View& view, std::span<const ChartKind> kinds)
    : view_(&view), kinds_(kinds), impls_(plotted_impls(view)) {}

bool ChartMaker::has_room() {
  has_omitted_ = made_count_ >= kMostCharts;
  return !has_omitted_;
}

template <class Make>
void ChartMaker::add_charts(std::vector<Chart>& charts, const Table& table, std::span<const Series> series,
                            Make make) {
  for (const ChartKind kind : kinds_) {
    if (kind == ChartKind::kSamples && table.first_case().scope != Scope::kLayer) continue;
    const bool has_other_rate = std::ranges::count(kinds_, ChartKind::kTflops) > 0;
    if (kind == ChartKind::kGbps && has_other_rate && !is_mostly_memory_bound(*view_, series)) continue;
    if (!has_room()) return;
    if (std::optional<Chart> chart = make(quantity_of(kind, *view_, table))) {
      charts.push_back(std::move(*chart));
      ++made_count_;
    }
  }
}

void ChartMaker::add_sweeps(std::vector<Chart>& charts, const Table& table, const TableSeries& sweeps) {
  const bool are_many = impls_.size() > kMostImplsAsLines;
  const HeadDimGrids grids = are_many ? HeadDimGrids{} : head_dim_grids(sweeps.series);
  const Labels grid_labels = tell_apart(grids.shared);
  for (std::size_t i = 0; i < grids.series.size(); ++i) {
    std::string about = grid_labels.shared;
    extend_phrase(about, grid_labels.own[i]);
    for (const Plotted& impl : impls_) {
      const Panel panel{*view_, table, sweeps, grids.series[i], {}, about, {&impl, 1}};
      add_charts(charts, table, panel.series, [&](const Quantity& quantity) {
        return is_rate_or_ratio(quantity) ? head_dim_map(panel, quantity) : std::nullopt;
      });
    }
  }
  const Labels labels = tell_apart(sweeps.series);
  const Panel whole{*view_, table, sweeps, sweeps.series, labels.own, labels.shared, impls_};
  for_each_part(
      whole, std::clamp<std::size_t>(kMostLines / impls_.size(), 1, kSeriesStyles), [&](const Panel& panel) {
        add_charts(charts, table, panel.series, [&](const Quantity& quantity) -> std::optional<Chart> {
          if (quantity.kind == ChartKind::kRoofline) return roofline_chart(panel, quantity);
          if (are_many) return impl_map(panel, quantity);
          if (!grids.series.empty() && is_rate_or_ratio(quantity)) return std::nullopt;
          return line_chart(panel, quantity);
        });
      });
}

void ChartMaker::add_single_cases(std::vector<Chart>& charts, const Table& table,
                                  const TableSeries& singles) {
  std::vector<PlannedCase> cases;
  for (const Series& series : singles.series) cases.push_back(series.cases.front()->planned);
  const Labels labels = tell_apart(cases);
  const Panel whole{*view_, table, singles, singles.series, labels.own, labels.shared, impls_};
  for_each_part(whole, kMostBarRows / (impls_.size() + 1), [&](const Panel& panel) {
    add_charts(charts, table, panel.series, [&](const Quantity& quantity) {
      if (quantity.kind != ChartKind::kRoofline) return bar_chart(panel, quantity);
      Panel markers = panel;
      if (markers.series.size() > kSeriesStyles) markers.labels = {};
      return roofline_chart(markers, quantity);
    });
  });
}

std::vector<Chart> ChartMaker::charts_of(const Table& table) {
  if (!has_room()) return {};
  std::vector<Chart> charts;
  if (std::ranges::count(kinds_, ChartKind::kTime) > 0) charts = knob_maps(*view_, table);
  made_count_ += charts.size();

  const TableSeries all = split_into_series(table);
  TableSeries sweeps{all.along_keys};
  TableSeries singles{all.along_keys};
  for (const Series& series : all.series)
    (series.cases.size() > 1 ? sweeps : singles).series.push_back(series);
  add_sweeps(charts, table, sweeps);
  add_single_cases(charts, table, singles);
  return charts;
}

std::string ChartMaker::omission_note() const {
  return has_omitted_ ? fmt::format("Charts stop after {}. Slice the results to see the others.", kMostCharts)
                      : "";
}

}  // namespace attnbench
