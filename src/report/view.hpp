// A result file as every report sees it: sliced, rebased, split into tables, with its figures worked out.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "results/precision.hpp"
#include "results/result_file.hpp"
#include "results/statistics.hpp"
#include "spec/filter.hpp"

namespace attnbench {

enum class Statistic : std::uint8_t { kMedian, kMin };

struct ViewOptions {
  Filter filter{};
  std::optional<std::string> baseline{};
  Statistic statistic = Statistic::kMedian;
};

// A figure by the chosen statistic, with the p10 and p90 of its samples if there were enough.
struct Figure {
  double value = 0;
  std::optional<Interval> spread{};
};

struct Reading {
  const Row* row = nullptr;
  std::optional<Figure> ms{};       // if the row is ok
  std::optional<Figure> speedup{};  // if the baseline's row is ok too
  std::string warning{};            // if the time is implausible
};

struct CaseView {
  PlannedCase planned;
  std::vector<Reading> readings{};  // in the order of View::impls
  const Row* baseline = nullptr;    // even if it was sliced away

  // Null if the case has no row of `impl`.
  [[nodiscard]] const Reading* find(std::string_view impl) const;
};

// The cases of one scope, dtype, mask and pass.
struct Table {
  std::string title;
  std::vector<CaseView> cases{};

  [[nodiscard]] const Case& first_case() const { return cases.front().planned.problem; }
  [[nodiscard]] std::vector<PlannedCase> planned_cases() const;
};

struct View {
  const ResultFile* file = nullptr;
  std::string baseline{};
  Statistic statistic = Statistic::kMedian;
  std::vector<std::string> impls{};  // those with a row in the view, in the run's order
  std::vector<Table> tables{};
  // Those that summaries list: all, but of a plug-in's knob settings only the best few.
  std::set<std::string_view> summarised{};

  [[nodiscard]] std::vector<const Reading*> readings() const;
  [[nodiscard]] std::vector<const Table*> tables_in(const Precision& precision) const;
};

struct PrecisionGroup : Precision {
  std::vector<const Table*> tables;
};

std::vector<PrecisionGroup> precision_groups(const View& view);

// The view points into `file`. Slicing the baseline away leaves the others' speed-ups as they were.
View make_view(const ResultFile& file, const ViewOptions& options);

}  // namespace attnbench
