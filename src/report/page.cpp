#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "report/best.hpp"
#include "report/chart.hpp"
#include "report/model_tables.hpp"
#include "report/plots.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"

namespace attnbench {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)";

constexpr std::string_view kPageStyles = R"(
:root{color-scheme:light dark;--paper:#fff;--ink:#1f2328;--faint:#57606a;--rule:#d8dee4;--hover:#f3f5f7;
--good:#11733a;--bad:#cf222e;--warning:#8a5c00}
@media (prefers-color-scheme:dark){:root{--paper:#0d1117;--ink:#e6edf3;--faint:#9ea7b3;--rule:#2b323c;--hover:#171d26;
--good:#4ac26b;--bad:#ff7b72;--warning:#e3b341}}
body{max-width:1400px;margin:0 auto;padding:24px 20px 64px;background:var(--paper);color:var(--ink);
font:15px/1.5 system-ui,-apple-system,"Segoe UI","Liberation Sans",Arial,sans-serif;overflow-wrap:anywhere}
h1{margin:0;font-size:28px}
h2{margin:44px 0 16px;padding-bottom:6px;border-bottom:1px solid var(--rule);font-size:21px}
h3{margin:28px 0 2px;font-size:16px}
p{margin:4px 0;color:var(--faint);font-size:14px}
.alert{margin:12px 0;padding:8px 12px;border-left:4px solid var(--warning);background:var(--hover);color:var(--ink)}
.alert.failure{border-color:var(--bad)}
pre{margin:8px 0;padding:8px 12px;border-radius:6px;background:var(--hover);font-size:13px;white-space:pre-wrap}
summary{margin:20px 0 2px;font-size:16px;font-weight:600;cursor:pointer}
.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,390px),1fr));gap:12px}
.charts>svg{box-sizing:border-box;width:100%;height:100%;border:1px solid var(--rule);border-radius:8px}
.scroll{margin:10px 0;overflow-x:auto}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:3px 8px;text-align:right;white-space:nowrap}
thead tr:last-child th,td{border-bottom:1px solid var(--rule)}
tbody tr:hover{background:var(--hover)}
.long{white-space:normal;min-width:10em}.left{text-align:left}.edge{border-left:1px solid var(--rule)}
.good{color:var(--good)}.bad{color:var(--bad);font-weight:600}.warning{color:var(--warning)}.faint{color:var(--faint)}
@media (max-width:600px){body{padding:16px 10px 48px}h1{font-size:22px}h2{font-size:18px}th,td{padding:3px 5px}
th{white-space:normal;overflow-wrap:normal;vertical-align:bottom}}
)";

constexpr std::size_t kMostCommands = 3;
constexpr std::size_t kMostOpenSummaryRows = 8;
constexpr std::size_t kMostOpenRows = 100;

Section environment_table(const ResultFile& file) {
  const Environment& environment = file.environment;
  Section section{.title = "Environment", .columns = {{"item", Align::kLeft}, {"value", Align::kLeft}}};
  const auto add = [&](const std::string& item, const std::string& value) {
    if (!value.empty()) section.rows.push_back({{item, Tone::kFaint}, {value}});
  };
  const auto size = [](std::int64_t bytes) {
    return bytes > 0 ? format_size(static_cast<double>(bytes)) : "";
  };
  add("device", device_label(environment));
  add("compute capability", environment.compute_capability);
  add("memory", size(environment.memory_bytes));
  add("memory limit", size(file.settings.mem_limit_bytes.value_or(0)));
  add("L2 cache", size(environment.l2_bytes));
  add("power limit", environment.power_limit_w > 0 ? format_figure(environment.power_limit_w) + " W" : "");
  for (const auto& [name, version] : environment.versions) add(name, version);
  add("commit", environment.commit);
  add("program hash", environment.program_hash);
  for (const auto& [name, hash] : environment.plugin_hashes) add("hash of " + name, hash);
  add("host", environment.host);
  return section;
}

std::string alert(const std::string& text, std::string_view css_class = "alert") {
  return text.empty() ? "" : fmt::format("<p class=\"{}\">{}</p>\n", css_class, escape_xml(text));
}

// A longer table opens on a click.
std::string folded_beyond(std::size_t most_rows, Section section) {
  if (section.rows.size() <= most_rows) return write_html(section);
  const std::string title = escape_xml(std::exchange(section.title, ""));
  return fmt::format("<details><summary>{} ({})</summary>\n{}</details>\n", title,
                     format_count(section.rows.size(), "row"), write_html(section));
}

// When and how the rows were measured. Files of the first release do not say.
std::string provenance(const Environment& environment) {
  std::string html;
  if (!environment.started.empty()) {
    std::string time = environment.started;
    std::ranges::replace(time, 'T', ' ');
    if (time.ends_with('Z')) time.replace(time.size() - 1, 1, " UTC");
    html += "<p>Measured on " + escape_xml(time) + (environment.commands.empty() ? "." : " with") + "</p>\n";
  }
  const std::size_t count = environment.commands.size();
  for (std::size_t i = 0; i < std::min(count, kMostCommands); ++i)
    html += "<pre>" + escape_xml(environment.commands[i]) + "</pre>\n";
  if (count > kMostCommands)
    html += "<p>and " + format_count(count - kMostCommands, "more command") + ".</p>\n";
  return html;
}

std::string overview(const View& view, const std::string& title, bool with_best) {
  const ResultFile& file = *view.file;
  std::string html =
      fmt::format("<h1>{}</h1>\n<p>{}</p>\n", title,
                  escape_xml(fmt::format("{}, {} regime, baseline {}. Spreads run from p10 to p90.",
                                         device_label(file.environment), to_string(file.settings.regime),
                                         view.baseline)));
  html += provenance(file.environment);
  for (const std::string& note : failure_notes(view)) html += alert(note, "alert failure");
  for (const std::string& note : coverage_notes(file)) html += alert(note);
  html += alert(implausibility_note(view));
  if (with_best || std::ranges::any_of(view.impls, is_combination)) {
    for (const Section& section : best_sections(view)) html += write_html(section);
  }
  for (const Section& models : model_time_tables(view)) html += write_html(models);
  for (const Section& means : mean_speedup_tables(view)) html += write_html(means);
  for (const Section& findings : findings_tables(view)) html += folded_beyond(kMostOpenSummaryRows, findings);
  for (const Section& section : worst_case_sections(view)) html += write_html(section);
  return html;
}

std::string table_html(const View& view, const Table& table, Arrangement arrangement,
                       const std::vector<Chart>& charts) {
  std::string html = "<h2>" + escape_xml(table.title) + "</h2>\n<div class=\"charts\">\n";
  for (const Chart& chart : charts) html += inline_svg(chart);
  html += "</div>\n";
  Document sections = table_sections(view, table, arrangement);
  sections.front().title = "Times";
  for (Section& section : sections) html += folded_beyond(kMostOpenRows, std::move(section));
  return html + folded_beyond(0, io_table(view, table));
}

}  // namespace

std::string html_page(const View& view, std::span<const ChartKind> kinds, bool with_best) {
  const std::string title =
      escape_xml(view.file->name.empty() ? "attnbench" : "attnbench: " + view.file->name);
  const Arrangement arrangement = page_arrangement(view);
  ChartMaker maker(view, kinds);
  std::string tables;
  for (const Table& table : view.tables)
    tables += table_html(view, table, arrangement, maker.charts_of(table));
  Section legend = result_legend(view);
  legend.notes.push_back(io_model_note());
  return fmt::format(
      "{}<title>{}</title>\n<style>{}{}</style>\n</head>\n<body>\n{}{}{}<h2>About these "
      "results</h2>\n{}{}</body>\n</html>\n",
      kHead, title, kPageStyles, chart_styles(), overview(view, title, with_best),
      alert(maker.omission_note()), tables, write_html(legend), write_html(environment_table(*view.file)));
}

}  // namespace attnbench
