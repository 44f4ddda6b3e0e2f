// A diff as a table, as JSON and as JUnit XML.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "report/axis_columns.hpp"
#include "report/render.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "results/json.hpp"

namespace attnbench {
namespace {

// A GitHub comment holds 65,536 characters.
constexpr std::size_t kMostMarkdownBytes = 60'000;
constexpr std::size_t kMostMarkdownRows = 50;
constexpr std::size_t kLongestMarkdownText = 400;

constexpr std::string_view kIncompleteWords = "the new results are incomplete";

// The row whose status decided the verdict. In a comparison within one run, it may be the old one.
const Row& deciding_row(const RowPair& pair) {
  const bool old_is_broken = pair.verdict == Verdict::kBroken && !is_failure(pair.row().outcome);
  return old_is_broken ? *pair.old_row : pair.row();
}

void add_timed_details(std::vector<std::string>& details, const RowPair& pair) {
  const Timed& before = *pair.old_row->timed();
  const Timed& after = *pair.new_row->timed();
  if (pair.memory_grew) {
    const auto old_bytes = static_cast<double>(before.peak_bytes);
    const auto new_bytes = static_cast<double>(after.peak_bytes);
    details.push_back(fmt::format("peak memory grew from {} to {}{}", format_size(old_bytes),
                                  format_size(new_bytes),
                                  old_bytes > 0 ? " (" + format_change(new_bytes / old_bytes) + ")" : ""));
  }
  if (pair.verdict != Verdict::kSlower && pair.verdict != Verdict::kUnclear) return;
  if (pair.old_row->variant != pair.new_row->variant) {
    details.push_back(
        fmt::format("the kernel changed from '{}' to '{}'", pair.old_row->variant, pair.new_row->variant));
  }
  if (pair.is_confounded) return;
  if (after.throttled_share > before.throttled_share) {
    details.push_back(format_share(after.throttled_share) + " of the new samples were throttled");
  }
  if (before.gated && !after.gated) details.emplace_back("the new time is ungated");
}

// "slower", "no longer ok", or for a broken row its status.
std::string verdict_words(const RowPair& pair) {
  if (pair.verdict == Verdict::kBroken) return std::string(status_name(deciding_row(pair).outcome));
  std::string words(verdict_name(pair.verdict));
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string interval_words(const Estimate& change) {
  const std::optional<Interval> interval = change.interval95();
  return interval ? format_change(interval->low) + " to " + format_change(interval->high) : "-";
}

// What the verdict alone does not say: the reason for a status, growth in memory, another kernel.
std::string comparison_details(const RowPair& pair) {
  std::vector<std::string> details;
  if (!pair.doubt.empty()) details.push_back(pair.doubt);
  if (!pair.warning.empty()) details.push_back(pair.warning);
  if (pair.change) add_timed_details(details, pair);
  if (pair.verdict == Verdict::kBroken || pair.verdict == Verdict::kNoLongerOk) {
    const Outcome& outcome = deciding_row(pair).outcome;
    if (!reason_of(outcome).empty())
      details.push_back(fmt::format("{}: {}", status_name(outcome), reason_of(outcome)));
  }
  return fmt::format("{}", fmt::join(details, "; "));
}

std::string mean_words(const Diff& diff, const MeanChange& mean) {
  const std::string words = fmt::format("the geometric mean of {}{} changed by {}", mean.impl,
                                        mean.precision.qualifier, format_change(mean.ratio));
  const std::string limit =
      fmt::format("the limit of {:g}%", 100 * diff.options.limits.max_mean_slowdown.value_or(0));
  if (mean.verdict == Verdict::kSame) return words;
  return words + ", past " + limit +
         (mean.verdict == Verdict::kUnclear ? ", but the samples are too few or too noisy to judge" : "");
}

Json or_null(const std::optional<double>& value) {
  return value ? Json(*value) : Json();
}

Json side_to_json(const Row* row, const std::optional<double>& median_ms) {
  if (row == nullptr) return nullptr;
  Json json = {{"impl", row->impl}, {"status", status_name(row->outcome)}};
  if (median_ms) {
    json["median_ms"] = *median_ms;
    json["peak_bytes"] = row->timed()->peak_bytes;
  }
  return json;
}

Json comparison_to_json(const RowPair& pair) {
  Json json;
  json["case"] = case_to_json(pair.row().problem);
  json["impl"] = pair.row().impl;
  json["verdict"] = verdict_name(pair.verdict);
  json["fails"] = pair.fails;
  json["old"] = side_to_json(pair.old_row, pair.old_ms);
  json["new"] = side_to_json(pair.new_row, pair.new_ms);
  if (pair.change) {
    json["ratio"] = pair.change->value;
    if (const auto interval = pair.change->interval95()) json["interval"] = {interval->low, interval->high};
  }
  if (pair.relative) {
    json["old"]["speedup"] = pair.relative->old_speedup;
    json["new"]["speedup"] = pair.relative->new_speedup;
    json["baseline_ratio"] = pair.relative->baseline_change;
  }
  if (const std::string details = comparison_details(pair); !details.empty()) json["details"] = details;
  return json;
}

std::string diff_json(const Diff& diff) {
  const Limits& limits = diff.options.limits;
  constexpr std::array kOutcomes = {"pass", "fail", "unclear"};
  Json head = {{"passed", diff.result() == GateResult::kPass},
               {"outcome", kOutcomes.at(static_cast<std::size_t>(diff.result()))},
               {"new_is_complete", !diff.new_is_incomplete},
               {"compared", diff.compared_count()},
               {"skipped", diff.skipped_count()},
               {"failed", diff.failed_count()},
               {"unclear", diff.unclear_count()},
               {"geomean_ratio", or_null(diff.mean_change())},
               {"limits",
                {{"max_slowdown", limits.max_slowdown},
                 {"min_delta_ms", limits.min_delta_ms},
                 {"max_mem_growth", limits.max_mem_growth},
                 {"max_mean_slowdown", or_null(limits.max_mean_slowdown)}}},
               {"notes", diff.notes}};
  for (const Precision& precision : diff.precisions()) {
    if (!precision.kind.empty())
      head["fp8_geomean_ratios"][precision.kind] = or_null(diff.mean_change(precision));
  }
  for (const MeanChange& mean : diff.means) {
    head["means"].push_back({{"impl", mean.impl},
                             {"ratio", mean.ratio},
                             {"verdict", verdict_name(mean.verdict)},
                             {"fails", mean.fails}});
    if (!mean.precision.kind.empty()) head["means"].back()["fp8"] = mean.precision.kind;
  }
  if (diff.options.relative) {
    head["baseline"] = diff.baseline;
    head["baseline_geomean_ratio"] = or_null(diff.mean_baseline_change());
  }
  return dump_listing(head, "rows", diff.rows.size(),
                      [&](std::size_t i) { return dump_json(comparison_to_json(diff.rows[i])); });
}

std::string message_of(const RowPair& pair) {
  std::string message = verdict_words(pair);
  if (pair.change && pair.old_ms && pair.new_ms) {
    message += fmt::format(": {} to {}, {} (95% interval {})", format_time(*pair.old_ms, 4),
                           format_time(*pair.new_ms, 4), format_change(pair.change->value),
                           interval_words(*pair.change));
  }
  if (const std::string details = comparison_details(pair); !details.empty()) message += "; " + details;
  return message;
}

// Collects test cases, and counts them by the element that says how each ended.
class Suite {
 public:
  explicit Suite(bool allow_unclear) : allow_unclear_(allow_unclear) {}

  void add(const std::string& group, const std::string& name, std::string_view element, std::string_view type,
           const std::string& message) {
    ++counts_[element];
    const std::string text = escape_xml(message);
    std::string content = fmt::format(R"(<{0} type="{1}" message="{2}">{2}</{0}>)", element, type, text);
    if (element == "skipped") content = fmt::format(R"(<skipped message="{}"/>)", text);
    if (element == "system-out") content = fmt::format("<system-out>{}</system-out>", text);
    cases_.push_back(fmt::format("  <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n",
                                 escape_xml(group), escape_xml(name), content));
  }

  [[nodiscard]] std::string_view element_for(Verdict verdict, bool fails, bool is_compared) const {
    if (fails) return "failure";
    if (verdict == Verdict::kUnclear) return allow_unclear_ ? "skipped" : "error";
    return is_compared ? "system-out" : "skipped";
  }

  std::string xml(const std::vector<std::string>& notes) {
    std::string output;
    for (const std::string& note : notes) output += escape_xml(note) + '\n';
    return fmt::format(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
        " <testsuite name=\"attnbench diff\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n"
        "{}  <system-out>{}</system-out>\n </testsuite>\n</testsuites>\n",
        cases_.size(), counts_["failure"], counts_["error"], counts_["skipped"], fmt::join(cases_, ""),
        output);
  }

 private:
  bool allow_unclear_;
  std::vector<std::string> cases_;
  std::map<std::string_view, std::size_t> counts_;
};

std::string diff_junit(const Diff& diff) {
  Suite suite(diff.options.allow_unclear);
  if (diff.new_is_incomplete)
    suite.add("attnbench", "complete", "failure", "incomplete", std::string(kIncompleteWords));
  for (const MeanChange& mean : diff.means) {
    suite.add("attnbench." + mean.impl, "geometric mean" + mean.precision.qualifier,
              suite.element_for(mean.verdict, mean.fails, true), verdict_name(mean.verdict),
              mean_words(diff, mean));
  }
  for (const RowPair& pair : diff.rows) {
    suite.add("attnbench." + pair.row().impl, describe(pair.row().problem),
              suite.element_for(pair.verdict, pair.fails, pair.is_compared), verdict_name(pair.verdict),
              message_of(pair));
  }
  return suite.xml(diff.notes);
}

// A gate's limit is a few percent, which three digits would not resolve.
constexpr int kTimeDigits = 4;

// "2 slower, 1 missing", over the rows that `counts` picks.
template <class Predicate>
std::string tally(const Diff& diff, Predicate counts) {
  std::map<std::pair<Verdict, std::string>, std::size_t> totals;
  for (const RowPair& pair : diff.rows) {
    if (counts(pair)) ++totals[{pair.verdict, verdict_words(pair)}];
  }
  std::string phrase;
  for (const auto& [verdict, total] : totals)
    extend_phrase(phrase, fmt::format("{} {}", total, verdict.second));
  return phrase;
}

Tone tone_of(const RowPair& pair) {
  if (pair.fails) return Tone::kBad;
  if (pair.verdict <= Verdict::kNotGated) return Tone::kWarning;
  return pair.verdict == Verdict::kFaster || pair.verdict == Verdict::kNowOk ? Tone::kGood : Tone::kFaint;
}

Cell time_cell(const Row* row, const std::optional<double>& ms) {
  if (row == nullptr) return {"-", Tone::kFaint};
  return ms ? Cell{format_time(*ms, kTimeDigits)} : status_cell(row->outcome);
}

Cells comparison_cells(const Diff& diff, const RowPair& pair) {
  Cells cells = {time_cell(pair.old_row, pair.old_ms),
                 time_cell(pair.new_row, pair.new_ms),
                 {pair.change ? format_change(pair.change->value) : ""},
                 {pair.change ? interval_words(*pair.change) : "", Tone::kFaint}};
  if (pair.relative) {
    append(cells, {{fmt::format("{}x to {}x", format_ratio(pair.relative->old_speedup),
                                format_ratio(pair.relative->new_speedup))},
                   {format_change(pair.relative->baseline_change)}});
  } else if (diff.options.relative) {
    cells.resize(cells.size() + 2);
  }
  cells.push_back({verdict_words(pair), tone_of(pair)});
  return cells;
}

std::string method_caption(const Diff& diff) {
  const auto& impls = diff.options.impls;
  std::string caption =
      impls ? fmt::format("Old is {} and new is {}. ", impls->old_impl, impls->new_impl) : "";
  if (diff.options.relative) {
    caption += fmt::format("A change is in time relative to {}, where a row has a speed-up.", diff.baseline);
  } else {
    caption += diff.is_one_run ? "A change is the median of the rounds' ratios."
                               : "A change is the ratio of medians.";
  }
  const Limits& limits = diff.options.limits;
  return caption + fmt::format(" Limits: {:g}% and {:g} us in time, {:g}% in peak memory.",
                               100 * limits.max_slowdown, 1e3 * limits.min_delta_ms,
                               100 * limits.max_mem_growth);
}

// It lists the rows of `precision` that are among the diff's worst `most_rows`.
Section comparison_table(const Diff& diff, const Precision& precision, std::size_t most_rows) {
  std::vector<PlannedCase> cases;
  std::vector<const RowPair*> listed;
  for (std::size_t i = 0; i < diff.rows.size(); ++i) {
    const Row& row = diff.rows[i].row();
    if (!precision.covers(row.problem)) continue;
    cases.push_back({row.problem, row.origin});
    if (i < most_rows) listed.push_back(&diff.rows[i]);
  }
  const AxisColumns axes(cases);
  Section section{.title = diff.device + (precision.qualifier.empty() ? "" : ": rows" + precision.qualifier),
                  .captions = {axes.constants(), method_caption(diff)},
                  .columns = axes.columns()};
  append(section.columns, {{"impl", Align::kLeft}, {"old"}, {"new"}, {"change"}, {"95% interval"}});
  if (diff.options.relative) append(section.columns, {{"speed-up"}, {"baseline"}});
  section.columns.push_back({"verdict", Align::kLeft});
  if (listed.size() < cases.size()) {
    section.captions.push_back(fmt::format("The worst {} of {} rows. The other formats have them all.",
                                           listed.size(), cases.size()));
  }
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const RowPair& pair = *listed[i];
    Cells& cells = section.rows.emplace_back(axes.cells(cases[i]));
    cells.push_back({pair.row().impl});
    append(cells, comparison_cells(diff, pair));
    if (const std::string details = comparison_details(pair); !details.empty()) {
      section.notes.push_back(fmt::format("{} ({}): {}", pair.row().impl, axes.label(cases[i]), details));
    }
  }
  return section;
}

Document comparison_tables(const Diff& diff, std::size_t most_rows) {
  Document document;
  for (const Precision& precision : diff.precisions()) {
    Section section = comparison_table(diff, precision, most_rows);
    if (!section.rows.empty()) document.push_back(std::move(section));
  }
  return document;
}

std::string counts_line(const Diff& diff) {
  const auto in_brackets = [](const std::string& phrase) {
    return phrase.empty() ? "" : " (" + phrase + ")";
  };
  std::string skipped = tally(diff, [](const RowPair& pair) { return !pair.is_compared; });
  if (diff.sliced_count > 0) extend_phrase(skipped, fmt::format("{} left out by flags", diff.sliced_count));
  return fmt::format("Compared {}{}; skipped {}{}.", format_count(diff.compared_count(), "row"),
                     in_brackets(tally(diff, [](const RowPair& pair) { return pair.is_compared; })),
                     diff.skipped_count(), in_brackets(skipped));
}

Section totals_section(const Diff& diff) {
  Section section{.title = diff_headline(diff)};
  for (const Precision& precision : diff.precisions()) {
    if (const auto mean = diff.mean_change(precision))
      section.notes.push_back(
          fmt::format("Geometric mean change{}: {}", precision.qualifier, format_change(*mean)));
  }
  if (const auto mean = diff.mean_baseline_change()) {
    section.notes.push_back(
        fmt::format("The baseline's own change ({}): {}", diff.baseline, format_change(*mean)));
  }
  for (const MeanChange& mean : diff.means)
    section.notes.push_back("For --max-mean-slowdown, " + mean_words(diff, mean) + '.');
  section.notes.push_back(counts_line(diff));
  if (const auto count =
          std::ranges::count(diff.rows, false, [](const RowPair& pair) { return pair.warning.empty(); }))
    section.notes.push_back(fmt::format("The new time is implausible, far above the GEMM ceiling, in {}.",
                                        format_count(count, "row")));
  if (diff.result() == GateResult::kUnclear)
    section.notes.emplace_back("Measure again, or give --allow-unclear to pass what cannot be judged.");
  append(section.notes, diff.notes);
  return section;
}

void abridge(std::vector<std::string>& lines, std::size_t most_lines) {
  if (lines.size() > most_lines) {
    lines[most_lines] = fmt::format("({} more)", lines.size() - most_lines);
    lines.resize(most_lines + 1);
  }
  for (std::string& line : lines) line = shortened(line, kLongestMarkdownText);
}

// The verdict comes first, where the eye lands on a page.
std::string diff_markdown(const Diff& diff) {
  for (std::size_t most = kMostMarkdownRows;; most /= 2) {
    Document document = {totals_section(diff)};
    append(document, comparison_tables(diff, most));
    for (Section& section : document) {
      section.title = shortened(section.title, kLongestMarkdownText);
      abridge(section.captions, section.captions.size());
      abridge(section.notes, most);
    }
    std::string text = write_document(document, Format::kMarkdown, {});
    if (text.size() < kMostMarkdownBytes || most == 0) return text;
  }
}

}  // namespace

std::string diff_headline(const Diff& diff) {
  const GateResult result = diff.result();
  const auto counts = [&](const auto& item) {
    return result == GateResult::kFail ? item.fails : item.verdict == Verdict::kUnclear;
  };
  std::string causes = tally(diff, counts);
  for (const MeanChange& mean : diff.means) {
    if (counts(mean))
      extend_phrase(causes, fmt::format("the mean of {}{} is {}", mean.impl, mean.precision.qualifier,
                                        format_change(mean.ratio)));
  }
  if (diff.new_is_incomplete) extend_phrase(causes, std::string(kIncompleteWords));
  if (result == GateResult::kPass) return causes.empty() ? "PASS" : "PASS under --allow-unclear: " + causes;
  return (result == GateResult::kFail ? "FAIL: " : "CANNOT JUDGE: ") + causes;
}

std::string render_diff(const Diff& diff, Format format, const Terminal& terminal) {
  if (format == Format::kJson) return diff_json(diff);
  if (format == Format::kJunit) return diff_junit(diff);
  if (format == Format::kMarkdown) return diff_markdown(diff);
  Document document = comparison_tables(diff, diff.rows.size());
  document.push_back(totals_section(diff));
  return write_document(document, format, terminal);
}

}  // namespace attnbench
