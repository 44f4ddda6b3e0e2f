#include "report/render.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/input_error.hpp"
#include "report/axis_columns.hpp"
#include "report/best.hpp"
#include "report/chart.hpp"
#include "report/io_model.hpp"
#include "report/plots.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "results/row.hpp"

namespace attnbench {
namespace {

// Builds a record and its header together, so that they cannot drift apart.
struct Record {
  std::vector<std::string> names;
  std::vector<std::string> fields;

  void add(std::string_view name, std::string_view field) {
    names.emplace_back(name);
    fields.emplace_back(field);
  }
  void add_number(std::string_view name, bool known, double value) {
    add(name, known ? fmt::format("{:.7g}", value) : "");
  }
  void add_whole(std::string_view name, bool known, double value) {
    add(name, known ? fmt::format("{:.0f}", value) : "");
  }
  void add_flag(std::string_view name, bool known, bool value) {
    add(name, known ? fmt::format("{}", value) : "");
  }

  void add_figure(const std::string& name, const std::optional<Figure>& figure) {
    const auto [value, spread] = figure.value_or(Figure{});
    add_number(name, figure.has_value(), value);
    add_number(name + "_p10", spread.has_value(), spread.value_or(Interval{}).low);
    add_number(name + "_p90", spread.has_value(), spread.value_or(Interval{}).high);
  }
};

void add_measurements(Record& record, const Reading& reading) {
  static const Timed kNoTime;
  const bool ok = reading.ms.has_value();
  const Timed& timed = ok ? *reading.row->timed() : kNoTime;
  record.add_figure("ms", reading.ms);
  record.add_figure("speedup", reading.speedup);
  record.add_number("tflops", ok, reading.ms ? tflops(reading.row->problem, reading.ms->value) : 0);
  const Case& problem = reading.row->problem;
  record.add_number("samples_per_second", ok && problem.scope == Scope::kLayer,
                    reading.ms ? samples_per_second(problem, reading.ms->value) : 0);
  record.add_whole("peak_bytes", ok, static_cast<double>(timed.peak_bytes));
  record.add_number("rel_error", ok, timed.rel_error);
  record.add_whole("samples", ok, static_cast<double>(timed.samples_ms.size()));
  record.add_flag("interleaved", ok, timed.interleaved);
  record.add_flag("gated", ok, timed.gated);
  record.add_number("sm_clock_mhz", timed.sm_clock_mhz.has_value(), timed.sm_clock_mhz.value_or(0));
  record.add_number("throttled_share", ok, timed.throttled_share);
  const auto* oom = std::get_if<OutOfMemory>(&reading.row->outcome);
  record.add("needed_bytes", oom != nullptr ? std::to_string(oom->needed_bytes) : "");
}

void add_io_model(Record& record, const Reading& reading, const Ceilings& ceilings) {
  const Case& problem = reading.row->problem;
  const Scores scores = scores_of(*reading.row);
  const double intensity = arithmetic_intensity(problem, scores);
  const auto roof = roof_for(ceilings, problem.dtype);
  const bool has_shares = roof && reading.ms;
  record.add_whole("flops", true, flops(problem));
  record.add_whole("score_bytes_per_head", true, score_bytes_per_head(problem));
  record.add_whole("model_hbm_bytes", true, modelled_traffic_bytes(problem, scores));
  record.add_number("model_intensity", true, intensity);
  record.add("model_bound", roof ? roof->bound(intensity) : "");
  record.add_number("gemm_share", has_shares, has_shares ? roof->gemm_share(problem, reading.ms->value) : 0);
  record.add_number("copy_share", has_shares,
                    has_shares ? roof->copy_share(problem, scores, reading.ms->value) : 0);
}

Record make_record(const View& view, const CaseFields& case_fields, const Reading& reading) {
  const Row& row = *reading.row;
  Record record{case_fields.names(), case_fields.of({row.problem, row.origin})};
  record.add("impl", row.impl);
  record.add("status", status_name(row.outcome));
  add_measurements(record, reading);
  add_io_model(record, reading, view.file->environment.ceilings);
  record.add("stat", view.statistic == Statistic::kMin ? "min" : "median");
  record.add("baseline", view.baseline);
  record.add("device", device_label(view.file->environment));
  record.add("variant", row.variant);
  record.add("reason", reason_of(row.outcome));
  const std::optional<double> tolerance = view.file->settings.tolerance_of(row.impl);
  record.add_number("tolerance", tolerance.has_value(), tolerance.value_or(0));
  record.add("note", reading.ms ? fmt::format("{}", fmt::join(remarks_on(reading), "; ")) : "");
  const std::optional<double> unquantised = reading.ms ? row.timed()->unquantised_error : std::nullopt;
  record.add_number("unquantised_error", unquantised.has_value(), unquantised.value_or(0));
  record.add_number("model_gbps", reading.ms.has_value(),
                    reading.ms ? modelled_gbps(row.problem, scores_of(row), reading.ms->value) : 0);
  return record;
}

// A field is empty where its row has no value.
std::string results_csv(const View& view) {
  std::vector<PlannedCase> cases;
  for (const Table& table : view.tables) append(cases, table.planned_cases());
  const CaseFields case_fields(cases);
  const Row any_row{.outcome = Unsupported{}};
  std::string text = csv_line(make_record(view, case_fields, {&any_row}).names);
  for (const Reading* reading : view.readings())
    text += csv_line(make_record(view, case_fields, *reading).fields);
  return text;
}

// A slice is no longer its sweep, so `merge` and `--resume` must not take it for one.
ResultFile sliced_file(ResultFile file, const ViewOptions& options) {
  if (std::erase_if(file.rows, [&](const Row& row) { return !is_kept(options.filter, row); }) > 0) {
    file.cases_hash.clear();
    file.shards.reset();
  }
  if (options.baseline) file.baseline = file.settings.baseline = *options.baseline;
  return file;
}

std::string charts_file(const View& view, std::span<const ChartKind> kinds) {
  ChartMaker maker(view, kinds);
  std::vector<Chart> charts;
  for (const Table& table : view.tables) append(charts, maker.charts_of(table));
  if (charts.empty()) throw InputError("nothing to draw: no row has the figures for these charts");
  std::vector<std::string> notes = failure_notes(view);
  append(notes, {implausibility_note(view), maker.omission_note()});
  append(notes, coverage_notes(*view.file));
  return svg_file(charts, notes);
}

Document explanation(const View& view) {
  Document document;
  for (const Table& table : view.tables) document.push_back(io_table(view, table));
  if (!document.empty()) document.back().notes.push_back(io_model_note());
  append(document, findings_tables(view));
  return document;
}

}  // namespace

std::string render_results(const ResultFile& file, Format format, const Terminal& terminal) {
  if (format == Format::kJson) return serialize_results(file);
  const View view = make_view(file, {});
  if (format == Format::kCsv) return results_csv(view);
  return write_document(run_document(view, format, terminal), format, terminal);
}

std::string render_report(const ResultFile& file, const ReportOptions& options, Format format,
                          const Terminal& terminal) {
  if (options.view.baseline)
    with_context("--baseline", [&] { require_impl(file.rows, *options.view.baseline); });
  for (const std::string& impl : options.view.filter.impls)
    with_context("--impls", [&] { require_impl_or_plugin(file.rows, impl); });
  const View view = make_view(file, options.view);
  if (view.tables.empty() && !file.rows.empty()) throw InputError("the flags leave no row");

  if (options.best && format != Format::kHtml) return render_best(view, format, terminal);
  if (format == Format::kJson) return serialize_results(sliced_file(file, options.view));
  if (format == Format::kCsv) return results_csv(view);
  if (format == Format::kHtml) return html_page(view, options.charts, options.best);
  if (format == Format::kSvg) return charts_file(view, options.charts);
  Document document = run_document(view, format, terminal);
  if (!options.brief) append(document, explanation(view));
  return write_document(document, format, terminal);
}

}  // namespace attnbench
