// The CI gate: matches the rows of two runs, or of two implementations, and judges each pair.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "results/precision.hpp"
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
  bool allow_unclear = false;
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
  double min_delta_share = 0;
  bool is_compared = false;
  bool is_confounded = false;
  std::string doubt{};    // why it is unclear
  std::string warning{};  // about the new time
  bool memory_grew = false;
  std::optional<RelativeChange> relative{};

  [[nodiscard]] const Row& row() const { return new_row != nullptr ? *new_row : *old_row; }
};

// One implementation's change over its compared rows of one precision, for `max_mean_slowdown`.
struct MeanChange {
  std::string impl;
  Precision precision;
  double ratio = 1;
  Verdict verdict = Verdict::kSame;  // or kSlower or kUnclear
  bool fails = false;
};

enum class GateResult : std::uint8_t { kPass, kFail, kUnclear };

struct Diff {
  DiffOptions options;
  std::string device{};
  std::string baseline{};  // of a relative gate
  bool is_one_run = false;
  bool new_is_incomplete = false;
  std::vector<RowPair> rows{};   // worst first
  std::size_t sliced_count = 0;  // rows that the filter left out
  std::vector<MeanChange> means{};
  std::vector<std::string> notes{};

  [[nodiscard]] std::size_t compared_count() const;  // rows whose time is judged
  [[nodiscard]] std::size_t skipped_count() const { return rows.size() - compared_count() + sliced_count; }
  [[nodiscard]] std::size_t failed_count() const;   // of rows and means
  [[nodiscard]] std::size_t unclear_count() const;  // likewise
  [[nodiscard]] GateResult result() const;

  [[nodiscard]] std::vector<Precision> precisions() const;

  // Geometric means over the compared rows. The baseline's stands for the card, so it is over them all.
  [[nodiscard]] std::optional<double> mean_change(const Precision& precision = {}) const;
  [[nodiscard]] std::optional<double> mean_baseline_change() const;
};

// Every condition that differs between the compared rows' runs, as a sentence each.
// Throws InputError for those under which times cannot be compared.
std::vector<std::string> compare_conditions(const ResultFile& old_file, const ResultFile& new_file,
                                            const Diff& diff);

// The result points into the files. Given the same object twice, with `options.impls`, it compares
// round by round. Throws InputError if the files cannot be compared, or leave nothing to judge.
Diff diff_results(const ResultFile& old_file, const ResultFile& new_file, const DiffOptions& options);

}  // namespace attnbench
