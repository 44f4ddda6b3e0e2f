#include "report/view.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "report/axis_columns.hpp"
#include "results/row.hpp"
#include "results/statistics.hpp"
#include "spec/knobs.hpp"

namespace attnbench {
namespace {

Figure figure_of(const Summary& summary) {
  if (!summary.has_spread) return {summary.median};
  return {summary.median, Interval{summary.p10, summary.p90}};
}

Reading read_row(const Row& row, const Timed* baseline, Statistic statistic) {
  Reading reading{&row};
  const Timed* timed = row.timed();
  if (timed == nullptr) return reading;
  reading.ms = figure_of(summarize(timed->samples_ms));
  if (statistic == Statistic::kMin) reading.ms->value = std::ranges::min(timed->samples_ms);
  if (baseline == nullptr) return reading;
  reading.speedup = figure_of(summarize_ratio(*baseline, *timed));
  if (statistic == Statistic::kMin)
    reading.speedup->value = std::ranges::min(baseline->samples_ms) / reading.ms->value;
  return reading;
}

// The kept rows, ordered by implementation: as the run listed them, then as they first appear.
std::vector<const Row*> kept_rows_by_impl(const ResultFile& file, const Filter& filter) {
  std::map<std::string_view, std::size_t> ranks;
  for (const std::string& impl : file.settings.impls) ranks.try_emplace(impl, ranks.size());
  std::multimap<std::size_t, const Row*> ranked;
  for (const Row& row : file.rows) {
    if (!is_kept(filter, row)) continue;
    ranked.emplace(ranks.try_emplace(row.impl, ranks.size()).first->second, &row);
  }
  std::vector<const Row*> rows;
  rows.reserve(ranked.size());
  for (const auto& [rank, row] : ranked) rows.push_back(row);
  return rows;
}

constexpr std::size_t kSummarisedSettings = 3;

// The best settings have a time in the most cases, and then the least geometric mean.
std::set<std::string_view> summarised_impls(const View& view) {
  std::map<std::string_view, std::pair<int, double>> ranks;
  for (const Reading* reading : view.readings()) {
    auto& [less_timed, log_sum] = ranks[reading->row->impl];
    if (!reading->ms) continue;
    --less_timed;
    log_sum += std::log(reading->ms->value);
  }
  std::multimap<std::pair<int, double>, std::string_view> ranked;
  for (const auto& [impl, rank] : ranks) ranked.emplace(rank, impl);
  std::map<std::string_view, std::size_t> counts;
  std::set<std::string_view> impls;
  for (const auto& [rank, impl] : ranked) {
    if (++counts[without_knobs(impl)] <= kSummarisedSettings) impls.insert(impl);
  }
  return impls;
}

}  // namespace

const Reading* CaseView::find(std::string_view impl) const {
  const auto found = std::ranges::find_if(readings, [&](const Reading& r) { return r.row->impl == impl; });
  return found == readings.end() ? nullptr : &*found;
}

std::vector<PlannedCase> Table::planned_cases() const {
  std::vector<PlannedCase> planned;
  planned.reserve(cases.size());
  for (const CaseView& c : cases) planned.push_back(c.planned);
  return planned;
}

std::vector<const Reading*> View::readings() const {
  std::vector<const Reading*> all;
  for (const Table& table : tables) {
    for (const CaseView& c : table.cases) {
      for (const Reading& reading : c.readings) all.push_back(&reading);
    }
  }
  return all;
}

std::vector<const Table*> View::tables_in(const Precision& precision) const {
  std::vector<const Table*> own;
  for (const Table& table : tables) {
    if (precision.covers(table.first_case())) own.push_back(&table);
  }
  return own;
}

std::vector<PrecisionGroup> precision_groups(const View& view) {
  std::vector<PrecisionGroup> groups;
  for (const Precision& precision : precisions_in(view.tables, std::mem_fn(&Table::first_case)))
    groups.push_back({precision, view.tables_in(precision)});
  return groups;
}

View make_view(const ResultFile& file, const ViewOptions& options) {
  View view{
      .file = &file, .baseline = options.baseline.value_or(file.baseline), .statistic = options.statistic};
  const RowIndex index(file.rows);
  std::map<Case, std::vector<Reading>> readings;
  for (const Row* row : kept_rows_by_impl(file, options.filter)) {
    if (view.impls.empty() || view.impls.back() != row->impl) view.impls.push_back(row->impl);
    readings[row->problem].push_back(
        read_row(*row, index.find_timed(row->problem, view.baseline), view.statistic));
    readings[row->problem].back().warning = ceiling_warning(*row, file.environment);
  }

  std::vector<PlannedCase> cases;
  std::vector<std::vector<Reading>> readings_by_case;
  for (const Row& row : file.rows) {
    if (auto entry = readings.extract(row.problem)) {
      cases.push_back({row.problem, options.filter.kept_origin(row.origin)});
      readings_by_case.push_back(std::move(entry.mapped()));
    }
  }
  for (const auto& [title, positions] : split_into_tables(cases)) {
    Table& table = view.tables.emplace_back(Table{title});
    for (const std::size_t i : positions)
      table.cases.push_back(
          {cases[i], std::move(readings_by_case[i]), index.find(cases[i].problem, view.baseline)});
  }
  view.summarised = summarised_impls(view);
  return view;
}

}  // namespace attnbench
