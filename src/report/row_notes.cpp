#include "report/row_notes.hpp"

#include <fmt/core.h>

#include <map>

#include "report/figures.hpp"

namespace attnbench {
namespace {

std::vector<std::string> remarks_on(const Row& row) {
  std::vector<std::string> remarks;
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

struct Note {
  std::string_view impl;
  std::string remark;
  const PlannedCase* first_case;
  std::size_t case_count;
};

}  // namespace

bool has_caveat(const Row& row) {
  return row.timed() != nullptr && !remarks_on(row).empty();
}

std::vector<std::string> row_notes(const Sheet& sheet, const AxisColumns& axes) {
  std::vector<Note> notes;
  std::map<std::pair<std::string_view, std::string>, std::size_t> positions;
  for (const CaseView& c : sheet.cases) {
    for (const Reading& reading : c.readings) {
      for (const std::string& remark : remarks_on(*reading.row)) {
        const auto [entry, is_new] = positions.try_emplace({reading.row->impl, remark}, notes.size());
        if (is_new) notes.push_back({reading.row->impl, remark, &c.planned, 0});
        ++notes[entry->second].case_count;
      }
    }
  }
  std::vector<std::string> lines;
  for (const Note& note : notes) {
    const std::string where =
        note.case_count == 1 ? axes.label(*note.first_case) : format_count(note.case_count, "case");
    lines.push_back(fmt::format("{} ({}): {}", note.impl, where, note.remark));
  }
  return lines;
}

}  // namespace attnbench
