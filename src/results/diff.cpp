#include "results/diff.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "results/result_file.hpp"
#include "results/row.hpp"
#include "results/statistics.hpp"

namespace attnbench {
namespace {

constexpr double kFinestChange = 1e-6;  // keeps a weight finite when both limits are zero

struct Indexes {
  RowIndex old_rows;
  RowIndex new_rows;
};

std::string shared_baseline(const ResultFile& old_file, const ResultFile& new_file,
                            const DiffOptions& options) {
  if (options.baseline) {
    with_context("--baseline", [&] { require_impl(old_file.rows, *options.baseline); });
    return *options.baseline;
  }
  if (old_file.baseline != new_file.baseline) {
    throw InputError(
        fmt::format("--relative needs one baseline, but the files have {} and {}; choose with --baseline",
                    in_quotes(old_file.baseline), in_quotes(new_file.baseline)));
  }
  return new_file.baseline;
}

bool has_impl(const ResultFile& file, const std::string& impl) {
  return std::ranges::count(file.rows, impl, &Row::impl) > 0;
}

// Two plug-ins with knobs are compared combination by combination.
bool pairs_combinations(const ResultFile& old_file, const ResultFile& new_file, const ImplPair& impls) {
  return !has_impl(old_file, impls.old_impl) && !has_impl(new_file, impls.new_impl);
}

// A misspelt name must not leave its rows ungated.
void require_named_impls(const ResultFile& old_file, const ResultFile& new_file, const DiffOptions& options) {
  if (options.impls) {
    const auto require =
        pairs_combinations(old_file, new_file, *options.impls) ? require_impl_or_plugin : require_impl;
    with_context("--old-impl", [&] { require(old_file.rows, options.impls->old_impl); });
    with_context("--new-impl", [&] { require(new_file.rows, options.impls->new_impl); });
  }
  for (const std::string& impl : options.filter.impls) {
    if (std::ranges::any_of(old_file.rows, [&](const Row& row) { return answers_to(row.impl, impl); }))
      continue;
    with_context("--impls", [&] { require_impl_or_plugin(new_file.rows, impl); });
  }
}

std::vector<RowPair> match_rows(const ResultFile& old_file, const ResultFile& new_file,
                                const Indexes& indexes, const std::optional<ImplPair>& impls) {
  const bool by_combination = impls && pairs_combinations(old_file, new_file, *impls);
  // The name that the row has on the other side, or nothing if it takes no part.
  const auto counterpart = [&](const Row& row, std::string ImplPair::*own,
                               std::string ImplPair::*other) -> std::optional<std::string> {
    if (!impls) return row.impl;
    const std::string& name = (*impls).*own;
    if (by_combination ? !answers_to(row.impl, name) : row.impl != name) return std::nullopt;
    return (*impls).*other + row.impl.substr(name.size());
  };
  std::vector<RowPair> pairs;
  for (const Row& row : old_file.rows) {
    if (const auto name = counterpart(row, &ImplPair::old_impl, &ImplPair::new_impl))
      pairs.push_back({&row, indexes.new_rows.find(row.problem, *name)});
  }
  for (const Row& row : new_file.rows) {
    const auto name = counterpart(row, &ImplPair::new_impl, &ImplPair::old_impl);
    if (name && indexes.old_rows.find(row.problem, *name) == nullptr) pairs.push_back({nullptr, &row});
  }
  return pairs;
}

bool is_sliced_away(const Filter& filter, const RowPair& pair) {
  return !is_kept(filter, pair.row()) && (pair.old_row == nullptr || !is_kept(filter, *pair.old_row));
}

std::optional<double> median_ms(const Row* row) {
  if (row == nullptr || row->timed() == nullptr) return std::nullopt;
  return median(row->timed()->samples_ms);
}

Verdict compare_times(RowPair& pair, const Diff& diff, const Indexes& indexes) {
  TimedPair timed{*pair.old_row->timed(), *pair.new_row->timed(), diff.is_one_run};
  pair.change = timed.change();
  pair.min_delta_share = timed.share_of(diff.options.limits.min_delta_ms);
  if (diff.options.relative) {
    if (pair.new_row->impl == diff.baseline) return Verdict::kBaseline;
    timed.old_baseline = indexes.old_rows.find_timed(pair.row().problem, diff.baseline);
    timed.new_baseline = indexes.new_rows.find_timed(pair.row().problem, diff.baseline);
    if (timed.old_baseline == nullptr || timed.new_baseline == nullptr) return Verdict::kNotGated;
    pair.change = timed.change();
    pair.min_delta_share = timed.share_of(diff.options.limits.min_delta_ms);
    pair.relative = {estimate_ratio(*timed.old_baseline, timed.before).value,
                     estimate_ratio(*timed.new_baseline, timed.after).value,
                     median(timed.new_baseline->samples_ms) / median(timed.old_baseline->samples_ms)};
  }
  TimeVerdict judged = judge_time(timed, diff.options.limits);
  pair.is_compared = true;
  pair.is_confounded = judged.is_confounded;
  pair.doubt = std::move(judged.doubt);
  return judged.verdict;
}

Verdict judge(RowPair& pair, const Diff& diff, const Indexes& indexes) {
  pair.old_ms = median_ms(pair.old_row);
  pair.new_ms = median_ms(pair.new_row);
  // Within one run the old implementation's rows are as fresh as the new one's.
  if (diff.is_one_run && pair.old_row != nullptr && is_failure(pair.old_row->outcome))
    return Verdict::kBroken;
  if (const auto verdict = judge_status(pair.old_row, pair.new_row)) return *verdict;

  pair.memory_grew = memory_grew(*pair.old_row->timed(), *pair.new_row->timed(), diff.options.limits);
  const Verdict verdict = compare_times(pair, diff, indexes);
  return pair.memory_grew ? std::min(verdict, Verdict::kMoreMemory) : verdict;
}

// A row with no speed-up cannot be judged, so it must not pass if it slowed by more than the card did.
void doubt_ungated_rows(Diff& diff) {
  const double card_change = diff.mean_baseline_change().value_or(1);
  for (RowPair& pair : diff.rows) {
    if (pair.verdict != Verdict::kNotGated) continue;
    const double limit = 1 + std::max(diff.options.limits.max_slowdown, pair.min_delta_share);
    if (!exceeds(pair.change.value().value / card_change, limit)) continue;
    pair.verdict = Verdict::kUnclear;
    pair.doubt = "it has no speed-up to judge, and its own time grew by more than the baseline's others";
  }
}

// A shift of `min_delta` in one short row would swamp a tight limit, so a row that it moves by more than the
// limit counts for less, by the square of that ratio.
MeanChange judge_mean(const std::string& impl, const Precision& precision,
                      std::span<const RowPair* const> pairs, double max_slowdown) {
  double weights = 0;
  double log_sum = 0;
  double min_delta_sum = 0;
  std::optional<double> variance = 0;
  for (const RowPair* pair : pairs) {
    const double weight = std::pow(std::max({max_slowdown, pair->min_delta_share, kFinestChange}), -2);
    const auto& [ratio, log_error] = pair->change.value();
    weights += weight;
    log_sum += weight * std::log(ratio);
    min_delta_sum += weight * pair->min_delta_share;
    variance =
        variance && log_error ? std::optional(*variance + std::pow(weight * *log_error, 2)) : std::nullopt;
  }
  const double ratio = std::exp(log_sum / weights);
  if (!exceeds(ratio, 1 + std::max(max_slowdown, min_delta_sum / weights))) return {impl, precision, ratio};
  const bool is_clear =
      variance && Estimate{ratio, std::sqrt(*variance) / weights}.interval95().value().low > 1;
  return {impl, precision, ratio, is_clear ? Verdict::kSlower : Verdict::kUnclear};
}

std::vector<MeanChange> judge_means(const Diff& diff, double max_slowdown) {
  std::vector<MeanChange> means;
  for (const Precision& precision : diff.precisions()) {
    std::map<std::string, std::vector<const RowPair*>> pairs_by_impl;
    for (const RowPair& pair : diff.rows) {
      if (pair.is_compared && !pair.is_confounded && precision.covers(pair.row().problem))
        pairs_by_impl[pair.row().impl].push_back(&pair);
    }
    for (const auto& [impl, pairs] : pairs_by_impl)
      means.push_back(judge_mean(impl, precision, pairs, max_slowdown));
  }
  return means;
}

bool fails(Verdict verdict, const DiffOptions& options) {
  if (verdict == Verdict::kMissing) return !options.allow_missing;
  return verdict <= (options.strict ? Verdict::kNotGated : Verdict::kMoreMemory);
}

// Failures, then doubts, then the other timed rows from slowest to fastest, then the rest.
auto rank(const RowPair& pair) {
  const Verdict verdict = pair.verdict == Verdict::kFaster ? Verdict::kSame : pair.verdict;
  return std::tuple(!pair.fails, verdict, pair.change ? -pair.change->value : 0);
}

void require_something_judged(const Diff& diff) {
  if (diff.rows.empty()) {
    throw InputError(diff.sliced_count > 0 ? "nothing to judge: the flags leave no row"
                                           : "nothing to judge: there are no rows");
  }
  if (diff.result() == GateResult::kPass && diff.compared_count() == 0) {
    throw InputError(diff.options.relative ? "nothing to judge: no row has a speed-up in both files"
                                           : "nothing to judge: no row has both an old and a new time");
  }
}

std::optional<double> mean_if_any(const std::vector<double>& values) {
  return values.empty() ? std::nullopt : std::optional(geometric_mean(values));
}

}  // namespace

std::size_t Diff::compared_count() const {
  return std::ranges::count_if(rows, &RowPair::is_compared);
}

std::size_t Diff::failed_count() const {
  return std::ranges::count_if(rows, &RowPair::fails) + std::ranges::count_if(means, &MeanChange::fails);
}

std::size_t Diff::unclear_count() const {
  return std::ranges::count(rows, Verdict::kUnclear, &RowPair::verdict) +
         std::ranges::count(means, Verdict::kUnclear, &MeanChange::verdict);
}

GateResult Diff::result() const {
  if (new_is_incomplete || failed_count() > 0) return GateResult::kFail;
  return unclear_count() > 0 && !options.allow_unclear ? GateResult::kUnclear : GateResult::kPass;
}

std::vector<Precision> Diff::precisions() const {
  return precisions_in(rows, [](const RowPair& pair) -> const Case& { return pair.row().problem; });
}

std::optional<double> Diff::mean_change(const Precision& precision) const {
  std::vector<double> changes;
  for (const RowPair& pair : rows) {
    if (pair.is_compared && precision.covers(pair.row().problem))
      changes.push_back(pair.change.value().value);
  }
  return mean_if_any(changes);
}

std::optional<double> Diff::mean_baseline_change() const {
  std::vector<double> changes;
  for (const RowPair& pair : rows) {
    if (pair.is_compared && pair.relative) changes.push_back(pair.relative->baseline_change);
  }
  return mean_if_any(changes);
}

Diff diff_results(const ResultFile& old_file, const ResultFile& new_file, const DiffOptions& options) {
  Diff diff{.options = options,
            .device = device_label(new_file.environment),
            .is_one_run = &old_file == &new_file,
            .new_is_incomplete = !new_file.complete};

  if (options.relative) diff.baseline = shared_baseline(old_file, new_file, options);
  require_named_impls(old_file, new_file, options);

  const Indexes indexes{RowIndex(old_file.rows), RowIndex(new_file.rows)};
  diff.rows = match_rows(old_file, new_file, indexes, options.impls);
  diff.sliced_count =
      std::erase_if(diff.rows, [&](const RowPair& pair) { return is_sliced_away(options.filter, pair); });
  diff.notes = compare_conditions(old_file, new_file, diff);
  for (RowPair& pair : diff.rows) {
    pair.verdict = judge(pair, diff, indexes);
    if (pair.new_row != nullptr) pair.warning = ceiling_warning(*pair.new_row, new_file.environment);
  }
  doubt_ungated_rows(diff);
  if (const auto limit = options.limits.max_mean_slowdown) diff.means = judge_means(diff, *limit);
  for (RowPair& pair : diff.rows) pair.fails = fails(pair.verdict, options);
  for (MeanChange& mean : diff.means) mean.fails = fails(mean.verdict, options);
  std::ranges::stable_sort(diff.rows, {}, rank);
  require_something_judged(diff);
  return diff;
}

}  // namespace attnbench
