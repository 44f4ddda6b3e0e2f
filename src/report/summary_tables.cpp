// The tables that sum up and explain the times.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "report/axis_columns.hpp"
#include "report/io_model.hpp"
#include "report/series.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "report/view.hpp"
#include "spec/knobs.hpp"

namespace attnbench {
namespace {

constexpr std::size_t kWorstCases = 5;

constexpr std::size_t kMostFailureNotes = 5;
constexpr std::size_t kLongestReason = 160;

// One implementation's speed-ups over some cases.
struct Speedups {
  std::string impl;
  std::map<const CaseView*, double> by_case{};
  std::map<std::string, std::size_t> missing{};  // the other cases, counted by the reason

  // Over the cases that `counts` picks.
  template <class Predicate>
  [[nodiscard]] std::vector<double> values(Predicate counts) const {
    std::vector<double> picked;
    for (const auto& [c, speedup] : by_case) {
      if (counts(c)) picked.push_back(speedup);
    }
    return picked;
  }
  [[nodiscard]] std::vector<double> values() const {
    return values([](const CaseView* /*c*/) { return true; });
  }
};

std::string why_no_speedup(const View& view, const CaseView& c, const Reading* reading) {
  if (reading == nullptr) return "not run";
  if (!reading->ms) return status_cell(reading->row->outcome).text;
  return fmt::format("where {} is {}", view.baseline,
                     c.baseline != nullptr ? status_cell(c.baseline->outcome).text : "not run");
}

std::vector<Speedups> collect_speedups(const View& view, const std::vector<const Table*>& tables) {
  std::vector<Speedups> all;
  for (const std::string& impl : view.impls) {
    if (impl == view.baseline || !view.summarised.contains(impl)) continue;
    Speedups& own = all.emplace_back(Speedups{impl});
    for (const Table* table : tables) {
      for (const CaseView& c : table->cases) {
        const Reading* reading = c.find(impl);
        if (reading != nullptr && reading->speedup) {
          own.by_case[&c] = reading->speedup->value;
        } else {
          ++own.missing[why_no_speedup(view, c, reading)];
        }
      }
    }
  }
  return all;
}

// The cases where each implementation that has any speed-up has one. None if those are all that each has.
std::set<const CaseView*> shared_cases(const std::vector<Speedups>& all) {
  std::map<const CaseView*, std::size_t> counts;
  std::size_t impl_count = 0;
  for (const Speedups& own : all) {
    impl_count += own.by_case.empty() ? 0 : 1;
    for (const auto& [c, speedup] : own.by_case) ++counts[c];
  }
  std::set<const CaseView*> shared;
  for (const auto& [c, count] : counts) {
    if (count == impl_count) shared.insert(c);
  }
  if (shared.size() == counts.size()) shared.clear();
  return shared;
}

void note_left_out_settings(Section& section, const View& view) {
  if (view.summarised.size() == view.impls.size()) return;
  section.notes.push_back(fmt::format("Only the best knob settings are listed; the tables have {} more.",
                                      view.impls.size() - view.summarised.size()));
}

// A mean is steadier than a single case, so it earns a further digit.
std::string fine_ratio(double ratio) {
  return format_figure(ratio, ratio < 1 ? 3 : 4) + "x";
}

bool is_oom(const Row* row) {
  return row != nullptr && std::holds_alternative<OutOfMemory>(row->outcome);
}

// How one implementation fares as the length rises.
struct Standing {
  const CaseView* wins_from = nullptr;  // it wins here, and at every longer length that was judged
  bool ever_wins = false;
  double best_speedup = 0;

  void record(const CaseView& c, const Reading& reading) {
    if (reading.speedup) best_speedup = std::max(best_speedup, reading.speedup->value);
    const auto& speedup = reading.speedup;
    const bool wins = !speedup || (speedup->spread ? speedup->spread->low : speedup->value) > 1;
    ever_wins = ever_wins || wins;
    if (!wins || wins_from == nullptr) wins_from = wins ? &c : nullptr;
  }
};

OrderedMap<std::string, Standing> standings_in(const Series& series, const View& view) {
  OrderedMap<std::string, Standing> standings;
  for (const CaseView* c : series.cases) {
    for (const Reading& reading : c->readings) {
      const bool is_judged = reading.speedup || (reading.ms && is_oom(c->baseline));
      if (!is_judged || reading.row->impl == view.baseline || !view.summarised.contains(reading.row->impl))
        continue;
      standings[reading.row->impl].record(*c, reading);
    }
  }
  return standings;
}

std::string length_words(const TableSeries& all, const CaseView& c) {
  return fmt::format("{} {}", all.length_name(), all.length_of(c));
}

Cells standing_cells(const TableSeries& all, const std::string& impl, const Standing& standing) {
  const Cell start = standing.wins_from != nullptr
                         ? Cell{length_words(all, *standing.wins_from), Tone::kGood}
                         : Cell{standing.ever_wins ? "only in places" : "never", Tone::kWarning};
  return {{impl}, start, {standing.best_speedup > 0 ? format_ratio(standing.best_speedup) + "x" : "-"}};
}

void add_series_rows(Section& section, const View& view, const std::string& label, const TableSeries& all,
                     const Series& series) {
  const auto oom = std::ranges::find_if(series.cases, is_oom, &CaseView::baseline);
  const bool has_oom = oom != series.cases.end();
  std::vector<Cells> rows;
  for (const auto& [impl, standing] : standings_in(series, view)) {
    rows.push_back(standing_cells(all, impl, standing));
  }
  if (rows.empty() && has_oom) rows.push_back({{"-"}, {"-"}, {"-"}});
  for (Cells& row : rows) {
    row.insert(row.begin(), {label});
    row.push_back(has_oom ? Cell{length_words(all, **oom), Tone::kWarning} : Cell{"none", Tone::kFaint});
  }
  append(section.rows, std::move(rows));
}

void add_stage_rows(Section& section, const Cells& case_cells, const Row& row) {
  double total_ms = 0;
  for (const StageTime& stage : row.timed()->stages) total_ms += stage.median_ms;
  for (const StageTime& stage : row.timed()->stages) {
    Cells& cells = section.rows.emplace_back(case_cells);
    cells.push_back({row.impl});
    if (&stage != row.timed()->stages.data()) cells.assign(cells.size(), {});
    append(cells, {{stage.name},
                   {format_time(stage.median_ms)},
                   {total_ms > 0 ? format_share(stage.median_ms / total_ms) : "-"}});
  }
}

Cells roof_cells(const Reading& reading, const Roof& roof) {
  const Case& problem = reading.row->problem;
  const Scores scores = scores_of(*reading.row);
  const Cell bound{std::string(roof.bound(arithmetic_intensity(problem, scores)))};
  if (!reading.ms) return {bound, status_cell(reading.row->outcome), {}};
  const double ms = reading.ms->value;
  return {bound,
          {format_share(roof.gemm_share(problem, ms))},
          {format_share(roof.copy_share(problem, scores, ms))}};
}

std::optional<Section> mean_speedup_table(const View& view, const PrecisionGroup& group) {
  const std::vector<Speedups> all = collect_speedups(view, group.tables);
  std::size_t case_count = 0;
  for (const Table* table : group.tables) case_count += table->cases.size();
  if (case_count == 1 || std::ranges::all_of(all, [](const Speedups& own) { return own.by_case.empty(); }))
    return std::nullopt;
  const std::set<const CaseView*> shared = shared_cases(all);
  const bool has_gaps = std::ranges::any_of(all, [](const Speedups& own) { return !own.missing.empty(); });

  Section section{.title = fmt::format("Speed-up over {}, all tables{}", view.baseline, group.qualifier),
                  .columns = {{"impl", Align::kLeft}}};
  if (!shared.empty()) section.columns.push_back({"mean of " + format_count(shared.size(), "shared case")});
  append(section.columns, {{"geometric mean"}, {"lowest"}, {"highest"}, {"cases"}});
  if (has_gaps) section.columns.push_back({"missing", Align::kLeft});
  for (const Speedups& own : all) {
    Cells& cells = section.rows.emplace_back(Cells{{own.impl}});
    const std::vector<double> values = own.values();
    if (values.empty()) {
      cells.resize(shared.empty() ? 4 : 5, {"-", Tone::kFaint});
    } else {
      if (!shared.empty())
        cells.push_back(
            {fine_ratio(geometric_mean(own.values([&](const CaseView* c) { return shared.contains(c); })))});
      const auto [lowest, highest] = std::ranges::minmax(values);
      append(cells, {{fine_ratio(geometric_mean(values))}, {fine_ratio(lowest)}, {fine_ratio(highest)}});
    }
    cells.push_back(
        {has_gaps ? fmt::format("{} of {}", values.size(), case_count) : std::to_string(case_count)});
    std::string missing;
    for (const auto& [reason, count] : own.missing)
      extend_phrase(missing, fmt::format("{} {}", count, reason));
    if (has_gaps) cells.push_back({missing, Tone::kWarning});
  }
  note_left_out_settings(section, view);
  return section;
}

std::optional<Section> findings_table(const View& view, const PrecisionGroup& group) {
  Section section{.title = "Summary" + group.qualifier,
                  .captions = {fmt::format(
                      "A win is a speed-up whose whole spread is above 1, or a time where {} is out of "
                      "memory.",
                      view.baseline)},
                  .columns = {{"cases", Align::kLeft},
                              {"impl", Align::kLeft},
                              {"wins from", Align::kLeft},
                              {"best speed-up"},
                              {"first OOM of " + view.baseline, Align::kLeft}}};
  for (const Table* table : group.tables) {
    const TableSeries all = split_into_series(*table);
    const Labels labels = tell_apart(all.series);
    for (std::size_t i = 0; i < all.series.size(); ++i) {
      const std::string& own = labels.own[i];
      add_series_rows(section, view, own.empty() ? table->title : table->title + "; " + own, all,
                      all.series[i]);
    }
  }
  note_left_out_settings(section, view);
  if (section.rows.empty()) return std::nullopt;
  return section;
}

// Lines that repeat each case, by its speed-up. Failures come first.
std::multimap<double, std::string> ranked_cases(const View& view, const std::vector<const Reading*>& readings,
                                                const std::string& impl, const Precision& precision) {
  // Alone, the baseline has no speed-up to be ranked by.
  const bool by_rate = view.impls.size() == 1 && impl == view.baseline;
  std::multimap<double, std::string> lines;
  for (const Reading* reading : readings) {
    const Row& row = *reading->row;
    if (row.impl != impl || row.repeat.empty() || !precision.covers(row.problem)) continue;
    if (is_failure(row.outcome)) {
      lines.emplace(0, fmt::format("{}: {}", status_name(row.outcome), row.repeat));
    } else if (reading->ms && by_rate) {
      const double rate = tflops(row.problem, reading->ms->value);
      lines.emplace(rate, fmt::format("{} TFLOP/s: {}", format_figure(rate), row.repeat));
    } else if (reading->speedup && impl != view.baseline) {
      lines.emplace(reading->speedup->value,
                    fmt::format("{}x: {}", format_ratio(reading->speedup->value), row.repeat));
    }
  }
  return lines;
}

}  // namespace

std::optional<std::string> mean_speedup_note(const View& view, const Table& table) {
  std::string phrase;
  for (const Speedups& own : collect_speedups(view, {&table})) {
    if (own.by_case.empty()) continue;
    const std::string cases =
        own.missing.empty() ? "" : fmt::format(" ({} of {} cases)", own.by_case.size(), table.cases.size());
    extend_phrase(phrase, fmt::format("{} {}{}", own.impl, fine_ratio(geometric_mean(own.values())), cases));
  }
  if (phrase.empty() || table.cases.size() == 1) return std::nullopt;
  return "Geometric mean speed-up: " + phrase;
}

Document section_for_each_precision(const View& view, SectionMaker make_section) {
  Document document;
  for (const PrecisionGroup& group : precision_groups(view)) {
    if (auto section = make_section(view, group)) document.push_back(std::move(*section));
  }
  return document;
}

Document mean_speedup_tables(const View& view) {
  return section_for_each_precision(view, mean_speedup_table);
}

std::vector<std::string> failure_notes(const View& view) {
  OrderedMap<std::pair<std::string_view, std::string_view>, std::vector<const Row*>> failures;
  for (const Reading* reading : view.readings()) {
    const Row& row = *reading->row;
    if (is_failure(row.outcome))
      failures[{without_knobs(row.impl), status_name(row.outcome)}].push_back(&row);
  }
  std::vector<std::string> notes;
  std::size_t further_count = 0;
  for (const auto& [kind, rows] : failures) {
    if (notes.size() == kMostFailureNotes) {
      further_count += rows.size();
      continue;
    }
    const Row& first = *rows.front();
    notes.push_back(fmt::format("{}: {} in {}, first {}at {}: {}", kind.first, kind.second,
                                format_count(rows.size(), "row"),
                                first.impl == kind.first ? "" : first.impl + " ", describe(first.problem),
                                shortened(reason_of(first.outcome), kLongestReason)));
  }
  if (further_count > 0) notes.push_back(format_count(further_count, "more row") + " failed.");
  return notes;
}

Document worst_case_sections(const View& view) {
  Document document;
  const std::vector<const Reading*> readings = view.readings();
  for (const PrecisionGroup& group : precision_groups(view)) {
    for (const std::string& impl : view.impls) {
      Section section{.title = "Worst cases of " + impl + group.qualifier +
                               (impl == view.baseline ? "" : ", against " + view.baseline),
                      .has_commands = true};
      for (const auto& [figure, line] : ranked_cases(view, readings, impl, group)) {
        if (section.notes.size() < kWorstCases) section.notes.push_back(line);
      }
      if (!section.notes.empty()) document.push_back(std::move(section));
    }
  }
  return document;
}

Document findings_tables(const View& view) {
  return section_for_each_precision(view, findings_table);
}

std::optional<Section> breakdown_table(const Table& table) {
  const AxisColumns axes(table.planned_cases());
  Section section{.title = "Stages, each timed alone: " + table.title, .columns = axes.columns()};
  append(section.columns, {{"impl", Align::kLeft}, {"stage", Align::kLeft}, {"time"}, {"share"}});
  for (const CaseView& c : table.cases) {
    for (const Reading& reading : c.readings) {
      if (reading.ms) add_stage_rows(section, axes.cells(c.planned), *reading.row);
    }
  }
  if (section.rows.empty()) return std::nullopt;
  return section;
}

Section io_table(const View& view, const Table& table) {
  const AxisColumns axes(table.planned_cases());
  const auto roof = roof_for(view.file->environment.ceilings, table.first_case().dtype);
  Section section{
      .title = "IO model: " + table.title,
      .captions = {roof ? "Measured ceilings: " + describe(*roof)
                        : "The file has no GEMM and copy ceilings for this dtype, so there is no ridge."},
      .columns = axes.columns()};
  append(section.columns, {{"scores/head"}, {"impl", Align::kLeft}, {"model HBM bytes"}, {"FLOP/B"}});
  if (roof) append(section.columns, {{"bound", Align::kLeft}, {"of GEMM"}, {"of copy"}});
  for (const CaseView& c : table.cases) {
    const Case& problem = c.planned.problem;
    for (const Reading& reading : c.readings) {
      const Scores scores = scores_of(*reading.row);
      Cells& cells = section.rows.emplace_back(axes.cells(c.planned));
      cells.push_back({format_size(score_bytes_per_head(problem))});
      if (&reading != c.readings.data()) cells.assign(cells.size(), {});
      append(cells, {{reading.row->impl},
                     {format_size(modelled_traffic_bytes(problem, scores))},
                     {format_figure(arithmetic_intensity(problem, scores))}});
      if (roof) append(cells, roof_cells(reading, *roof));
    }
  }
  return section;
}

std::string io_model_note() {
  return "HBM bytes are a model, not a measurement: each tensor crosses the bus once, materialised scores "
         "cross it "
         "4 times forward and 7 times backward, and caches save nothing. FLOP/B is the arithmetic intensity.";
}

}  // namespace attnbench
