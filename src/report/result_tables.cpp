// The tables of times, with their notes and legend.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "report/axis_columns.hpp"
#include "report/io_model.hpp"
#include "report/kernel_table.hpp"
#include "report/model_tables.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"

namespace attnbench {
namespace {

bool has_caveat(const Reading& reading) {
  return reading.ms && !remarks_on(reading).empty();
}

constexpr std::size_t kMostNamedInNote = 5;

std::string short_list(std::span<const std::string> names) {
  const std::size_t shown = std::min(names.size(), kMostNamedInNote);
  return fmt::format("{}{}", fmt::join(names.first(shown), ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

// A note that several cases or implementations share is given once.
std::vector<std::string> row_notes(const Table& table, const AxisColumns& axes) {
  OrderedMap<std::pair<std::string, std::string>, std::vector<const PlannedCase*>> cases_by_note;
  for (const CaseView& c : table.cases) {
    for (const Reading& reading : c.readings) {
      for (const std::string& remark : remarks_on(reading)) {
        cases_by_note[{reading.row->impl, remark}].push_back(&c.planned);
      }
    }
  }
  OrderedMap<std::string, std::vector<std::string>> impls_by_text;
  for (const auto& [note, cases] : cases_by_note) {
    const std::string where =
        cases.size() == 1 ? axes.label(*cases.front()) : format_count(cases.size(), "case");
    impls_by_text[fmt::format(" ({}): {}", where, note.second)].push_back(note.first);
  }
  std::vector<std::string> lines;
  for (const auto& [text, impls] : impls_by_text) lines.push_back(short_list(impls) + text);
  return lines;
}

constexpr std::size_t kMostSideBySide = 16;
constexpr std::size_t kPageCharacters = 132;  // what a window of 1300 px holds
constexpr std::size_t kRowsOnFirstScreen = 12;

bool spread_includes_one(const Figure& speedup) {
  return speedup.spread && speedup.spread->low <= 1 && speedup.spread->high >= 1;
}

Cell speedup_cell(const Figure& speedup) {
  const std::string text = format_ratio(speedup.value) + "x";
  if (!speedup.spread) return {text};
  const std::string full =
      fmt::format("{} {}/{}", text, format_ratio(speedup.spread->low), format_ratio(speedup.spread->high));
  if (spread_includes_one(speedup)) return {"~" + full, Tone::kFaint};
  return {full, speedup.spread->low > 1 ? Tone::kGood : Tone::kWarning};
}

// An approximate kernel's speed means little without its error, and that little without the others'.
bool shows_errors(const View& view, const Case& problem) {
  return !view.file->settings.tolerances.empty() || is_quantised(problem);
}

Cell error_cell(double error, Tone tone = Tone::kPlain) {
  return {fmt::format("{:.1e}", error), tone};
}

Cell untimed_cell(const Outcome& outcome, std::size_t span) {
  Cell cell = status_cell(outcome);
  const auto* oom = std::get_if<OutOfMemory>(&outcome);
  if (oom != nullptr && oom->needed_bytes > 0)
    cell.text += ", needs " + format_size(static_cast<double>(oom->needed_bytes));
  cell.span = span;
  return cell;
}

// Which figures a table gives of each row.
enum class Figures : std::uint8_t {
  kSamples,    // the time, samples/s and memory
  kFlops,      // the same with TFLOP/s
  kBandwidth,  // the same with GB/s and their share of the copy ceiling
  kBothRates,  // the same with both rates and their shares, for serving batches on either side of the ridge
  kOnlyBandwidth,  // for those cases of a table of another kind that are bound by memory
};

std::vector<const CaseView*> memory_bound_cases(const View& view, const Table& table) {
  std::vector<const CaseView*> cases;
  for (const CaseView& c : table.cases) {
    if (is_memory_bound(c.planned.problem, view.file->environment.ceilings)) cases.push_back(&c);
  }
  return cases;
}

Figures figures_for(const View& view, const Table& table) {
  if (table.first_case().scope == Scope::kLayer) return Figures::kSamples;
  const auto any = [&](auto holds) {
    return std::ranges::any_of(table.cases, [&](const CaseView& c) { return holds(c.planned.problem); });
  };
  // With many heads, MLA decode is close to both ceilings at once.
  const bool has_mla = any([](const Case& problem) { return problem.mla; });
  if (!has_mla && memory_bound_cases(view, table).size() == table.cases.size()) return Figures::kBandwidth;
  const bool serves =
      has_mla || any([](const Case& problem) { return has_requests(problem) || is_paged(problem); });
  const bool has_roof = roof_for(view.file->environment.ceilings, table.first_case().dtype).has_value();
  return serves && has_roof ? Figures::kBothRates : Figures::kFlops;
}

std::vector<Column> rate_columns(Figures figures) {
  if (figures == Figures::kSamples) return {{"samples/s"}};
  if (figures == Figures::kFlops) return {{"TFLOP/s"}};
  if (figures == Figures::kBothRates) return {{"TFLOP/s"}, {"of GEMM"}, {"GB/s"}, {"of copy"}};
  return {{"GB/s"}, {"of copy"}};
}

// `problem` is any case of the table.
std::vector<Column> figure_columns(const View& view, const Case& problem, Figures figures) {
  if (figures == Figures::kOnlyBandwidth) return rate_columns(figures);
  std::vector<Column> columns = {{view.statistic == Statistic::kMin ? "min time" : "time"}, {"p10/p90"}};
  append(columns, rate_columns(figures));
  columns.push_back({"peak"});
  if (shows_errors(view, problem)) columns.push_back({"error"});
  if (is_quantised(problem)) columns.push_back({"vs unquantised"});
  return columns;
}

Cells rate_cells(const View& view, const Row& row, double ms, Figures figures) {
  if (figures == Figures::kSamples) return {{format_figure(samples_per_second(row.problem, ms))}};
  const Cell flops{format_figure(tflops(row.problem, ms))};
  const std::optional<Roof> roof = roof_for(view.file->environment.ceilings, row.problem.dtype);
  if (figures == Figures::kFlops || !roof) return {flops};
  Cells cells;
  if (figures == Figures::kBothRates) cells = {flops, {format_share(roof->gemm_share(row.problem, ms))}};
  append(cells, {{format_figure(modelled_gbps(row.problem, scores_of(row), ms))},
                 {format_share(roof->copy_share(row.problem, scores_of(row), ms))}});
  return cells;
}

// In the unit of the time itself.
Cell spread_cell(const Figure& ms) {
  if (!ms.spread) return {"-", Tone::kFaint};
  const double factor = unit_of_time(ms.value).per_ms;
  return {format_figure(factor * ms.spread->low) + "/" + format_figure(factor * ms.spread->high),
          Tone::kFaint};
}

Cells figure_cells(const View& view, const Case& problem, const Reading* reading, Figures figures) {
  if (reading == nullptr || !reading->ms) {
    const std::size_t span = figure_columns(view, problem, figures).size();
    return {reading == nullptr ? Cell{"not run", Tone::kFaint, span}
                               : untimed_cell(reading->row->outcome, span)};
  }
  const Row& row = *reading->row;
  const double ms = reading->ms->value;
  if (figures == Figures::kOnlyBandwidth) return rate_cells(view, row, ms, figures);
  Cells cells = {has_caveat(*reading) ? Cell{"!" + format_time(ms), Tone::kWarning} : Cell{format_time(ms)},
                 spread_cell(*reading->ms)};
  append(cells, rate_cells(view, row, ms, figures));
  cells.push_back({format_size(static_cast<double>(row.timed()->peak_bytes))});
  if (shows_errors(view, problem)) {
    cells.push_back(error_cell(row.timed()->rel_error,
                               view.file->settings.tolerance_of(row.impl) ? Tone::kWarning : Tone::kPlain));
  }
  if (is_quantised(problem)) {
    const std::optional<double>& error = row.timed()->unquantised_error;
    cells.push_back(error ? error_cell(*error) : Cell{"-", Tone::kFaint});
  }
  return cells;
}

Cell speedup_or_dash(const Reading* reading) {
  return reading != nullptr && reading->speedup ? speedup_cell(*reading->speedup) : Cell{"-", Tone::kFaint};
}

// The lines and columns of one table of figures.
struct FigureTable {
  const View& view;
  const AxisColumns& axes;
  std::vector<const CaseView*> cases;
  Figures figures;

  [[nodiscard]] bool has_speedups() const { return figures != Figures::kOnlyBandwidth; }

  void fill(Section& section, Arrangement arrangement) const {
    section.columns = axes.columns();
    if (arrangement == Arrangement::kSideBySide) return fill_side_by_side(section);
    fill_stacked(section, arrangement == Arrangement::kStackedWithVariants);
  }

  void fill_side_by_side(Section& section) const {
    for (const std::string& impl : view.impls) {
      std::vector<Column> columns = figure_columns(view, cases.front()->planned.problem, figures);
      if (has_speedups() && impl != view.baseline) columns.push_back({"speed-up p10/p90"});
      for (Column& column : columns) column.group = impl;
      append(section.columns, std::move(columns));
    }
    for (const CaseView* c : cases) {
      Cells& cells = section.rows.emplace_back(axes.cells(c->planned));
      for (const std::string& impl : view.impls) {
        const Reading* reading = c->find(impl);
        append(cells, figure_cells(view, c->planned.problem, reading, figures));
        if (has_speedups() && impl != view.baseline) cells.push_back(speedup_or_dash(reading));
      }
    }
  }

  void fill_stacked(Section& section, bool with_variants) const {
    section.columns.push_back({"impl", Align::kLeft});
    append(section.columns, figure_columns(view, cases.front()->planned.problem, figures));
    if (has_speedups()) section.columns.push_back({"speed-up p10/p90"});
    if (with_variants) section.columns.push_back({"kernel", Align::kLeft});
    for (const CaseView* c : cases) {
      for (const Reading& reading : c->readings) {
        Cells& cells = section.rows.emplace_back(axes.cells(c->planned));
        // Naming each case once shows where it starts.
        if (&reading != c->readings.data()) cells.assign(cells.size(), {});
        cells.push_back({reading.row->impl});
        append(cells, figure_cells(view, c->planned.problem, &reading, figures));
        if (!has_speedups()) continue;
        cells.push_back(reading.row->impl == view.baseline ? Cell{"baseline", Tone::kFaint}
                                                           : speedup_or_dash(&reading));
        if (with_variants) cells.push_back({reading.row->variant, Tone::kFaint});
      }
    }
  }
};

template <class Predicate>
bool any_reading(const View& view, Predicate holds) {
  return std::ranges::any_of(view.readings(), [&](const Reading* reading) { return holds(*reading); });
}

Arrangement fullest_stacking(const View& view) {
  const bool has_variants = any_reading(view, [](const Reading& r) { return !r.row->variant.empty(); });
  return has_variants ? Arrangement::kStackedWithVariants : Arrangement::kStacked;
}

Section result_table(const View& view, const Table& table, Arrangement arrangement) {
  const AxisColumns axes(table.planned_cases());
  Section section{
      .title = device_label(view.file->environment) + ": " + table.title,
      .captions = {fmt::format("baseline {}, {} regime, {}", view.baseline,
                               to_string(view.file->settings.regime), axes.constants_outside_title())},
      .notes = row_notes(table, axes)};
  for (const auto& [impl, tolerance] : view.file->settings.tolerances)
    extend_phrase(section.captions.front(), fmt::format("tolerance of {} {}", impl, tolerance));
  FigureTable figures{view, axes, {}, figures_for(view, table)};
  for (const CaseView& c : table.cases) figures.cases.push_back(&c);
  figures.fill(section, arrangement);
  return section;
}

// Nothing if no case is bound by memory, or if the times already have their GB/s beside them.
std::optional<Section> bandwidth_table(const View& view, const Table& table, const Section& times) {
  const std::vector<const CaseView*> cases = memory_bound_cases(view, table);
  const Figures shown = figures_for(view, table);
  if (cases.empty() || shown == Figures::kBandwidth || shown == Figures::kBothRates) return std::nullopt;
  const AxisColumns axes(table.planned_cases());
  const auto arranged = [&](Arrangement arrangement) {
    Section section{.title = "Bound by memory: " + table.title};
    FigureTable{view, axes, cases, Figures::kOnlyBandwidth}.fill(section, arrangement);
    return section;
  };
  if (view.impls.size() <= kMostSideBySide) {
    Section section = arranged(Arrangement::kSideBySide);
    if (least_text_width(section) <= least_text_width(times)) return section;
  }
  return arranged(Arrangement::kStacked);
}

// The first arrangement in which every table is at most `width` characters wide.
Arrangement arrangement_within(const View& view, std::size_t width) {
  const auto fits = [&](Arrangement arrangement) {
    return std::ranges::all_of(view.tables, [&](const Table& table) {
      return least_text_width(result_table(view, table, arrangement)) <= width;
    });
  };
  if (view.impls.size() <= kMostSideBySide && fits(Arrangement::kSideBySide)) return Arrangement::kSideBySide;
  const Arrangement fullest = fullest_stacking(view);
  return fits(fullest) ? fullest : Arrangement::kStacked;
}

}  // namespace

Arrangement page_arrangement(const View& view) {
  return arrangement_within(view, kPageCharacters);
}

Section result_legend(const View& view) {
  Section legend;
  legend.notes.emplace_back(
      view.statistic == Statistic::kMin
          ? "Times are minima and speed-ups their ratios; p10/p90 are still those of all rounds."
          : "Times are medians. A speed-up is the median of the rounds' ratios, baseline over "
            "implementation.");
  if (any_reading(view, [&](const Reading& r) {
        return r.row->impl != view.baseline && r.speedup && spread_includes_one(*r.speedup);
      })) {
    legend.notes.emplace_back("~ marks a speed-up whose spread includes 1.");
  }
  const Ceilings& ceilings = view.file->environment.ceilings;
  if (any_reading(view, [&](const Reading& r) { return is_memory_bound(r.row->problem, ceilings); })) {
    legend.notes.push_back(fmt::format(
        "GB/s counts the bytes that each implementation moves by the IO model. The copy ceiling is {} GB/s.",
        format_figure(ceilings.copy_gbps)));
  }
  if (any_reading(view, [](const Reading& r) { return is_quantised(r.row->problem); })) {
    legend.notes.emplace_back(
        "In FP8, error is the relative L2 error on the dequantised inputs; vs unquantised adds their "
        "rounding.");
  }
  if (any_reading(view, has_caveat)) {
    legend.notes.emplace_back("! marks a time with a note under its table.");
  }
  if (any_reading(view, [](const Reading& r) { return r.ms && !r.ms->spread; })) {
    legend.notes.push_back(fmt::format("Fewer than {} samples give no spread.", kMinSamplesForSpread));
  }
  return legend;
}

std::vector<std::string> remarks_on(const Reading& reading) {
  const Row& row = *reading.row;
  std::vector<std::string> remarks;
  if (!reading.warning.empty()) remarks.push_back(reading.warning);
  if (const Timed* timed = row.timed()) {
    if (timed->throttled_share > 0) {
      remarks.emplace_back(timed->throttled_share < 0.5 ? "some samples were throttled"
                                                        : "most samples were throttled");
    }
    if (!timed->gated) remarks.emplace_back("timed ungated, so host time may be included");
    if (!timed->interleaved)
      remarks.emplace_back("not interleaved with the others; its speed-up is a ratio of medians");
  } else if (!reason_of(row.outcome).empty()) {
    remarks.push_back(fmt::format("{}: {}", status_name(row.outcome), reason_of(row.outcome)));
  }
  if (!row.note.empty()) remarks.push_back(row.note);
  return remarks;
}

Cell status_cell(const Outcome& outcome) {
  if (std::holds_alternative<OutOfMemory>(outcome)) return {"OOM", Tone::kWarning};
  if (std::holds_alternative<Unsupported>(outcome)) return {"n/s", Tone::kFaint};
  return {std::string(status_name(outcome)), is_failure(outcome) ? Tone::kBad : Tone::kPlain};
}

Document table_sections(const View& view, const Table& table, Arrangement arrangement) {
  Document sections;
  Section& times = sections.emplace_back(result_table(view, table, arrangement));
  if (const auto means = mean_speedup_note(view, table)) times.notes.insert(times.notes.begin(), *means);
  if (auto kernels = kernel_table(table)) sections.push_back(std::move(*kernels));
  if (auto bandwidth = bandwidth_table(view, table, sections.front()))
    sections.push_back(std::move(*bandwidth));
  if (auto stages = breakdown_table(table)) sections.push_back(std::move(*stages));
  return sections;
}

std::string implausibility_note(const View& view) {
  const auto count =
      std::ranges::count_if(view.readings(), [](const Reading* r) { return !r->warning.empty(); });
  return count == 0 ? ""
                    : fmt::format("The time is implausible, far above the GEMM ceiling, in {}.",
                                  format_count(count, "row"));
}

std::vector<std::string> coverage_notes(const ResultFile& file) {
  std::vector<std::string> notes;
  if (!file.complete) notes.emplace_back("These results are incomplete: not every case was measured.");
  if (file.shards) {
    notes.push_back(fmt::format("These results hold shard {} of {}.", fmt::join(file.shards->held, ", "),
                                file.shards->count));
  }
  if (file.rows.empty()) notes.emplace_back("There are no rows.");
  return notes;
}

Document run_document(const View& view, Format format, const Terminal& terminal) {
  const Arrangement arrangement =
      format == Format::kTable ? arrangement_within(view, terminal.width) : page_arrangement(view);
  Document document;
  if (auto failures = failure_notes(view); !failures.empty() && view.readings().size() > kRowsOnFirstScreen)
    document.push_back({.title = "Failures", .notes = std::move(failures)});
  for (const Table& table : view.tables) append(document, table_sections(view, table, arrangement));
  append(document, model_time_tables(view));
  append(document, mean_speedup_tables(view));
  document.push_back(view.tables.empty() ? Section{} : result_legend(view));
  append(document.back().notes, coverage_notes(*view.file));
  append(document, worst_case_sections(view));
  return document;
}

}  // namespace attnbench
