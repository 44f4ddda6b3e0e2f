#include "results/best.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "results/statistics.hpp"
#include "spec/settings.hpp"

namespace attnbench {
namespace {

// The best of a few fresh times is hardly biased, and noise seldom pushes the true winner further down.
constexpr std::size_t kFinalistsOfCase = 3;
constexpr std::size_t kFinalistsOverall = 2;

using RowList = std::vector<const Row*>;

std::string_view kernel_of(std::string_view impl) {
  const KnownImpl* known = find_known_impl(impl);
  return known != nullptr ? known->name : without_knobs(impl);
}

Timed rounds_of(const Placing& placing, bool fresh) {
  const Timed& timed = *placing.row->timed();
  return fresh ? Timed{.samples_ms = timed.retimed_ms}
               : Timed{.samples_ms = timed.samples_ms, .interleaved = timed.interleaved};
}

// A time from the first rounds was picked for being low, so it is never held against a fresh one.
void compare_with_winner(Placing& placing, const Placing& winner) {
  const bool fresh = placing.is_retimed && winner.is_retimed;
  const Timed own = rounds_of(placing, fresh);
  const Timed best = rounds_of(winner, fresh);
  placing.loss = std::max(median(own.samples_ms) / median(best.samples_ms), 1.0);
  const std::optional<Interval> interval = estimate_ratio(own, best).interval95();
  placing.ties = interval && interval->low <= 1;
}

std::vector<Placing> place(const RowList& rows, bool with_retimed) {
  std::vector<Placing> placings;
  for (const Row* row : rows) placings.push_back({row, median(row->timed()->samples_ms)});
  std::ranges::stable_sort(placings, {}, &Placing::ms);
  for (Placing& placing : placings) {
    const std::vector<double>& retimed_ms = placing.row->timed()->retimed_ms;
    placing.is_retimed = with_retimed && !retimed_ms.empty();
    if (placing.is_retimed) placing.ms = median(retimed_ms);
  }
  // Wherever the next in line was timed again, the fresh rounds decide who takes its place.
  for (auto next = placings.begin(); next != placings.end(); ++next) {
    if (!next->is_retimed) continue;
    const auto fastest = std::ranges::min_element(next, placings.end(), {}, [](const Placing& placing) {
      return std::pair(!placing.is_retimed, placing.ms);
    });
    std::rotate(next, fastest, fastest + 1);
  }
  for (Placing& placing : std::span(placings).subspan(1)) compare_with_winner(placing, placings.front());
  return placings;
}

std::vector<SettingRecord> records_of(const Contest& contest) {
  std::map<std::string_view, std::vector<const Placing*>> placings_by_impl;
  std::map<std::string_view, std::size_t> wins;
  for (const auto& [problem, placings] : contest.placings) {
    ++wins[placings.front().row->impl];
    for (const Placing& placing : placings) placings_by_impl[placing.row->impl].push_back(&placing);
  }
  std::vector<SettingRecord> records;
  for (const auto& [impl, placings] : placings_by_impl) {
    std::vector<double> losses;
    for (const Placing* placing : placings) losses.push_back(placing->loss);
    records.push_back({std::string(impl), placings.size(), wins[impl], geometric_mean(losses),
                       *std::ranges::max(placings, {}, &Placing::loss)});
  }
  std::ranges::stable_sort(records, [](const SettingRecord& a, const SettingRecord& b) {
    return std::tie(b.case_count, a.mean_loss, b.win_count) <
           std::tie(a.case_count, b.mean_loss, a.win_count);
  });
  return records;
}

Contest hold_contest(std::string_view name, const Precision& precision, std::span<const Row* const> rows,
                     bool with_retimed) {
  std::set<std::string_view> impls;
  std::map<Case, RowList> timed_rows;
  for (const Row* row : rows) {
    impls.insert(row->impl);
    if (row->timed() != nullptr) timed_rows[row->problem].push_back(row);
  }
  Contest contest{std::string(name), impls.size(), precision};
  for (const auto& [problem, own] : timed_rows) contest.placings[problem] = place(own, with_retimed);
  contest.records = records_of(contest);
  return contest;
}

std::vector<Contest> contests_in(const Precision& precision, const RowList& rows, bool with_retimed) {
  std::map<std::string_view, RowList> rows_by_kernel;
  for (const Row* row : rows) rows_by_kernel[kernel_of(row->impl)].push_back(row);
  std::vector<Contest> contests;
  for (const auto& [kernel, own] : rows_by_kernel) {
    if (std::ranges::count(own, own.front()->impl, &Row::impl) < std::ssize(own))
      contests.push_back(hold_contest(kernel, precision, own, with_retimed));
  }
  if (contests.empty()) contests.push_back(hold_contest("", precision, rows, with_retimed));
  return contests;
}

std::vector<Contest> contests_among(std::span<const Row* const> rows, bool with_retimed) {
  std::vector<Contest> contests;
  for (const Precision& precision :
       precisions_in(rows, [](const Row* row) -> const Case& { return row->problem; })) {
    RowList own;
    std::ranges::copy_if(rows, std::back_inserter(own),
                         [&](const Row* row) { return precision.covers(row->problem); });
    std::ranges::move(contests_in(precision, own, with_retimed), std::back_inserter(contests));
  }
  return contests;
}

}  // namespace

std::vector<Contest> hold_contests(std::span<const Row* const> rows) {
  return contests_among(rows, true);
}

std::map<Case, std::vector<std::string>> choose_finalists(std::span<const Row> rows) {
  RowList all;
  for (const Row& row : rows) all.push_back(&row);
  std::map<Case, std::vector<std::string>> finalists;
  for (const Contest& contest : contests_among(all, false)) {
    const auto leaders =
        std::span(contest.records).first(std::min(contest.records.size(), kFinalistsOverall));
    for (const auto& [problem, placings] : contest.placings) {
      for (std::size_t rank = 0; rank < placings.size(); ++rank) {
        const std::string& impl = placings[rank].row->impl;
        if (rank < kFinalistsOfCase || std::ranges::count(leaders, impl, &SettingRecord::impl) > 0)
          finalists[problem].push_back(impl);
      }
    }
  }
  return finalists;
}

}  // namespace attnbench
