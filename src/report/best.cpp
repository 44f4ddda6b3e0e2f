#include "report/best.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/axis_columns.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "results/best.hpp"
#include "results/json.hpp"

namespace attnbench {
namespace {

// A line of the table.
struct Honour {
  std::string_view place;  // "winner", "runner-up" or "best overall"
  const Placing* placing;
  std::optional<double> speedup;
};

std::vector<Contest> contests_in(const View& view) {
  std::vector<const Row*> rows;
  for (const Reading* reading : view.readings()) rows.push_back(reading->row);
  return hold_contests(rows);
}

std::optional<double> speedup_of(const Placing& placing, const CaseView& c) {
  const Timed* baseline = c.baseline == nullptr ? nullptr : c.baseline->timed();
  if (baseline == nullptr) return std::nullopt;
  if (!placing.is_retimed || baseline->retimed_ms.empty())
    return estimate_ratio(*baseline, *placing.row->timed()).value;
  return estimate_ratio({.samples_ms = baseline->retimed_ms},
                        {.samples_ms = placing.row->timed()->retimed_ms})
      .value;
}

// The best overall has a line of its own only where it is neither of the others.
std::vector<Honour> honours_in(const Contest& contest, const CaseView& c) {
  std::vector<Honour> honours;
  const auto found = contest.placings.find(c.planned.problem);
  if (found == contest.placings.end()) return honours;
  for (const Placing& placing : found->second) {
    if (honours.size() < 2) {
      honours.push_back({honours.empty() ? "winner" : "runner-up", &placing, speedup_of(placing, c)});
    } else if (placing.row->impl == contest.records.front().impl) {
      honours.push_back({"best overall", &placing, speedup_of(placing, c)});
    }
  }
  return honours;
}

std::string contestants(const Contest& contest) {
  if (contest.name.empty()) return format_count(contest.setting_count, "implementation");
  return fmt::format("{} settings of {}", contest.setting_count, contest.name);
}

std::string format_loss(double loss) {
  return fmt::format("{:.1f}%", 100 * (loss - 1));
}

Cells honour_cells(const Honour& honour, bool is_winner) {
  const Placing& placing = *honour.placing;
  return {{std::string(honour.place)},
          {placing.row->impl, is_winner ? Tone::kGood : Tone::kPlain},
          {format_time(placing.ms) + (placing.is_retimed ? "" : "*")},
          is_winner ? Cell{} : Cell{(placing.ties ? "~" : "") + format_loss(placing.loss)},
          {honour.speedup ? format_ratio(*honour.speedup) + "x" : "-"}};
}

Section winners_table(const View& view, const Table& table, const Contest& contest) {
  const AxisColumns axes(table.planned_cases());
  Section section{.title = fmt::format("Best of {}: {}", contestants(contest), table.title),
                  .columns = axes.columns()};
  append(section.columns,
         {{"place", Align::kLeft}, {"impl", Align::kLeft}, {"time"}, {"loses"}, {"over " + view.baseline}});
  for (const CaseView& c : table.cases) {
    const std::vector<Honour> honours = honours_in(contest, c);
    if (honours.empty())
      append(section.rows.emplace_back(axes.cells(c.planned)), {{"none has a time", Tone::kWarning, 5}});
    for (const Honour& honour : honours) {
      const bool is_winner = &honour == honours.data();
      Cells& cells = section.rows.emplace_back(axes.cells(c.planned));
      if (!is_winner) cells.assign(cells.size(), {});
      append(cells, honour_cells(honour, is_winner));
      const Reading& reading = *c.find(honour.placing->row->impl);
      if (!reading.warning.empty())
        section.notes.push_back(
            fmt::format("{} ({}): {}", reading.row->impl, axes.label(c.planned), reading.warning));
    }
  }
  return section;
}

std::string overall_note(const Contest& contest) {
  const SettingRecord& best = contest.records.front();
  const std::size_t cases = contest.placings.size();
  std::string note =
      fmt::format("Best over all {} cases{}: {}. ", cases, contest.precision.qualifier, best.impl);
  if (best.case_count < cases)
    note += fmt::format("No setting runs them all, and this one runs {}. ", best.case_count);
  if (best.win_count == best.case_count) return note + "It wins each one.";
  std::vector<PlannedCase> planned;
  for (const auto& entry : contest.placings) planned.push_back({.problem = entry.first});
  return note + fmt::format("It wins {}, and loses {} in the geometric mean and at most {}, at {}.",
                            best.win_count, format_loss(best.mean_loss), format_loss(best.worst.loss),
                            AxisColumns(planned).label({.problem = best.worst.row->problem}));
}

Section best_legend(const View& view, const std::vector<Contest>& contests) {
  bool has_fresh = false;
  bool has_first = false;
  bool has_tie = false;
  for (const Contest& contest : contests) {
    for (const Table& table : view.tables) {
      for (const CaseView& c : table.cases) {
        for (const Honour& honour : honours_in(contest, c)) {
          (honour.placing->is_retimed ? has_fresh : has_first) = true;
          has_tie = has_tie || honour.placing->ties;
        }
      }
    }
  }
  Section legend;
  if (has_fresh)
    legend.notes.emplace_back(
        "The leaders were timed again, side by side. Times are medians of those rounds.");
  if (has_first)
    legend.notes.emplace_back(
        "* marks a median of the first rounds, which flatter their best; `run --best` times it again.");
  if (has_tie) legend.notes.emplace_back("~ marks a loss within the noise.");
  append(legend.notes, coverage_notes(*view.file));
  return legend;
}

Json honour_to_json(const Honour& honour) {
  const Placing& placing = *honour.placing;
  return {{"place", honour.place},
          {"impl", placing.row->impl},
          {"ms", placing.ms},
          {"retimed", placing.is_retimed},
          {"loss", placing.loss - 1},
          {"tie", placing.ties},
          {"speedup", honour.speedup ? Json(*honour.speedup) : Json()}};
}

Json contest_to_json(const View& view, const Contest& contest) {
  Json json = {{"of", contest.name},
               {"settings", contest.setting_count},
               {"overall", nullptr},
               {"cases", Json::array()}};
  if (!contest.precision.kind.empty()) json["fp8"] = contest.precision.kind;
  if (!contest.records.empty()) {
    const SettingRecord& best = contest.records.front();
    json["overall"] = {{"impl", best.impl},
                       {"cases", best.case_count},
                       {"wins", best.win_count},
                       {"mean_loss", best.mean_loss - 1},
                       {"worst_loss", best.worst.loss - 1}};
  }
  for (const Table* table : view.tables_in(contest.precision)) {
    for (const CaseView& c : table->cases) {
      Json places = Json::array();
      for (const Honour& honour : honours_in(contest, c)) places.push_back(honour_to_json(honour));
      json["cases"].push_back({{"case", case_to_json(c.planned.problem)}, {"places", places}});
    }
  }
  return json;
}

std::string best_json(const View& view) {
  const std::vector<Contest> contests = contests_in(view);
  return dump_listing({{"complete", view.file->complete}, {"baseline", view.baseline}}, "best",
                      contests.size(),
                      [&](std::size_t i) { return dump_json(contest_to_json(view, contests[i])); });
}

std::string best_csv(const View& view) {
  std::vector<PlannedCase> cases;
  for (const Table& table : view.tables) append(cases, table.planned_cases());
  const CaseFields case_fields(cases);
  std::vector<std::string> names = case_fields.names();
  append(names, {"place", "impl", "ms", "retimed", "loss", "tie", "speedup", "best_overall"});
  std::string text = csv_line(names);
  for (const Contest& contest : contests_in(view)) {
    for (const Table& table : view.tables) {
      for (const CaseView& c : table.cases) {
        for (const auto& [place, placing, speedup] : honours_in(contest, c)) {
          std::vector<std::string> fields = case_fields.of(c.planned);
          append(fields, {std::string(place), placing->row->impl, fmt::format("{:.7g}", placing->ms),
                          fmt::to_string(placing->is_retimed), fmt::format("{:.7g}", placing->loss - 1),
                          fmt::to_string(placing->ties), speedup ? fmt::format("{:.7g}", *speedup) : "",
                          fmt::to_string(placing->row->impl == contest.records.front().impl)});
          text += csv_line(fields);
        }
      }
    }
  }
  return text;
}

}  // namespace

Document best_sections(const View& view) {
  const std::vector<Contest> contests = contests_in(view);
  Document document;
  for (const Contest& contest : contests) {
    for (const Table* table : view.tables_in(contest.precision))
      document.push_back(winners_table(view, *table, contest));
    if (contest.placings.size() > 1) document.push_back({.notes = {overall_note(contest)}});
  }
  document.push_back(best_legend(view, contests));
  return document;
}

std::string render_best(const View& view, Format format, const Terminal& terminal) {
  if (format == Format::kJson) return best_json(view);
  if (format == Format::kCsv) return best_csv(view);
  return write_document(best_sections(view), format, terminal);
}

}  // namespace attnbench
