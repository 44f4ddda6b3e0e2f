// The CI gate: matches the rows of two runs, or of two implementations, and judges each pair.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "results/result_file.hpp"
#include "results/verdict.hpp"
#include "spec/filter.hpp"

namespace attnbench {

struct ImplPair {
  std::string old_impl;
  std::string new_impl;
};

struct DiffOptions {
  Limits limits{};
  Filter filter{};
  std::optional<ImplPair> impls{};        // compare these, instead of each implementation with itself
  std::optional<std::string> baseline{};  // for `relative`, instead of the files' own
  bool relative = false;
  bool allow_missing = false;
  bool strict = false;
  bool force = false;
};

struct RelativeChange {
  double old_speedup = 0;
  double new_speedup = 0;
  double baseline_change = 0;  // the baseline's new time over its old
};

struct RowPair {
  const Row* old_row = nullptr;  // at most one of the two is null
  const Row* new_row = nullptr;
  Verdict verdict = Verdict::kSame;
  bool fails = false;
  std::optional<double> old_ms{};
  std::optional<double> new_ms{};
  std::optional<Estimate> change{};  // new time over old; in a relative gate, in units of the baseline's
  bool time_is_gated = false;
  bool memory_grew = false;
  std::optional<RelativeChange> relative{};

  [[nodiscard]] const Row& row() const { return new_row != nullptr ? *new_row : *old_row; }
};

struct Diff {
  DiffOptions options;
  std::string device{};
  std::string baseline{};  // of a relative gate
  bool is_one_run = false;
  bool new_is_incomplete = false;
  std::vector<RowPair> rows{};   // worst first
  std::size_t sliced_count = 0;  // rows that the filter left out
  std::vector<std::string> notes{};

  [[nodiscard]] std::size_t compared_count() const;  // rows whose time is gated
  [[nodiscard]] std::size_t skipped_count() const { return rows.size() - compared_count() + sliced_count; }
  [[nodiscard]] std::size_t failed_count() const;
  [[nodiscard]] bool passes() const { return !new_is_incomplete && failed_count() == 0; }

  // Geometric means over the compared rows.
  [[nodiscard]] std::optional<double> mean_change() const;
  [[nodiscard]] std::optional<double> mean_baseline_change() const;
};

// The result points into the files. Given the same object twice, with `options.impls`, it compares
// round by round. Throws InputError if the files cannot be compared, or leave nothing to judge.
Diff diff_results(const ResultFile& old_file, const ResultFile& new_file, const DiffOptions& options);

}  // namespace attnbench
