#include "results/verdict.hpp"

#include <array>

namespace attnbench {
namespace {

// Keeps a change of exactly the limit from passing it by a rounding error.
bool exceeds(double value, double limit) {
  return value > limit * (1 + 1e-12);
}

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  static constexpr std::array<std::string_view, static_cast<std::size_t>(Verdict::kUntimed) + 1> kNames = {
      "broken", "no_longer_ok", "missing",  "slower", "more_memory", "unclear", "not_gated",
      "same",   "faster",       "baseline", "now_ok", "new",         "untimed"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::optional<Verdict> judge_status(const Row* old_row, const Row* new_row) {
  if (new_row == nullptr) return Verdict::kMissing;
  if (is_failure(new_row->outcome)) return Verdict::kBroken;
  if (old_row == nullptr) return Verdict::kNew;
  const bool was_ok = old_row->timed() != nullptr;
  if (new_row->timed() == nullptr) return was_ok ? Verdict::kNoLongerOk : Verdict::kUntimed;
  if (!was_ok) return Verdict::kNowOk;
  return std::nullopt;
}

Verdict judge_time(const Estimate& change, double new_ms, const Limits& limits) {
  const double limit = 1 + limits.max_slowdown;
  const double old_ms = new_ms / change.value;
  const std::optional<Interval> interval = change.interval95();
  if (exceeds(old_ms, new_ms + limits.min_delta_ms) && exceeds(1 / change.value, limit)) {
    if (!interval) return Verdict::kUnclear;
    return interval->high < 1 ? Verdict::kFaster : Verdict::kSame;
  }
  if (!exceeds(new_ms, old_ms + limits.min_delta_ms)) return Verdict::kSame;
  if (interval && interval->low > 1) return exceeds(change.value, limit) ? Verdict::kSlower : Verdict::kSame;
  // It looks slower, but the samples allow both no change and one past the limit.
  return exceeds(interval ? interval->high : change.value, limit) ? Verdict::kUnclear : Verdict::kSame;
}

bool memory_grew(const Timed& old_row, const Timed& new_row, const Limits& limits) {
  return exceeds(static_cast<double>(new_row.peak_bytes),
                 static_cast<double>(old_row.peak_bytes) * (1 + limits.max_mem_growth));
}

}  // namespace attnbench
