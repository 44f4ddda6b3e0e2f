// The gate's rules for one row.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "results/row.hpp"
#include "results/statistics.hpp"

namespace attnbench {

struct Limits {
  double max_slowdown = 0.03;
  double min_delta_ms = 0.001;
  double max_mem_growth = 0.01;
};

// Worst first.
enum class Verdict : std::uint8_t {
  kBroken,  // wrong, crashed or timeout
  kNoLongerOk,
  kMissing,
  kSlower,
  kMoreMemory,
  kUnclear,
  kNotGated,  // a relative gate on a row with no speed-up
  kSame,
  kFaster,
  kBaseline,  // a relative gate on the baseline itself
  kNowOk,
  kNew,
  kUntimed,  // oom or unsupported, and not ok before either
};

// "slower", "no_longer_ok" and so on.
std::string_view verdict_name(Verdict verdict);

// For rows that cannot be compared by time; nothing if both are ok. At most one row may be null.
std::optional<Verdict> judge_status(const Row* old_row, const Row* new_row);

// `change` is new time over old. Gives kSlower, kUnclear, kSame or kFaster.
Verdict judge_time(const Estimate& change, double new_ms, const Limits& limits);

bool memory_grew(const Timed& old_row, const Timed& new_row, const Limits& limits);

}  // namespace attnbench
