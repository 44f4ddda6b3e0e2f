// One implementation's result on one case.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "results/kernel_time.hpp"
#include "spec/case.hpp"
#include "spec/filter.hpp"
#include "spec/knobs.hpp"

namespace attnbench {

// One stage of an implementation, timed alone by `run --breakdown`.
struct StageTime {
  std::string name;
  double median_ms = 0;
};

// Status `ok`. Quantiles and speed-ups are derived from the samples, so they are not kept here.
struct Timed {
  std::vector<double> samples_ms{};  // in round order; at least one, all finite and positive
  std::int64_t peak_bytes = 0;
  double rel_error = 0;
  bool interleaved = true;  // false: its rounds were not shared with all of the case's other rows
  bool gated = true;        // false: it could not run behind the gate, so host time is included
  std::optional<double> sm_clock_mhz{};
  double throttled_share = 0;  // of the samples, 0 to 1
  std::vector<StageTime> stages{};
  std::vector<KernelTime> kernels{};  // under `run --breakdown`, in the order of their starts
  std::string kernels_missing{};      // or else why there are none
  std::optional<double> host_ms{};    // under `run --breakdown` on a GPU: how long a call takes to return
  std::vector<double> retimed_ms{};   // under `run --best`: a finalist's samples in fresh rounds
  std::optional<double> unquantised_error{};  // in FP8: against the inputs before they were rounded to it
};

struct OutOfMemory {
  std::string reason;
  std::int64_t needed_bytes = 0;
  std::int64_t free_bytes = 0;
};

struct Unsupported {
  std::string reason;
};

struct Wrong {
  std::string reason;
};

struct Crashed {
  std::string reason;
};

struct TimedOut {
  std::string reason;
};

using Outcome = std::variant<Timed, OutOfMemory, Unsupported, Wrong, Crashed, TimedOut>;

struct Row {
  Case problem{};  // `case` in the file
  std::string impl{};
  Outcome outcome{};
  std::string variant{};         // the kernel that ran; may be empty
  std::string note{};            // a caveat that tables print under the row's table; usually empty
  std::int64_t flush_bytes = 0;  // what `flush_mib` resolved to
  CaseOrigin origin{};
  std::int64_t case_index = 0;  // position in the whole sweep, before sharding: `merge` orders by it
  bool materialised = false;    // the implementation writes the scores to memory
  std::string repeat{};         // under `run --random`: the flags that run this row's case again

  // Null unless the status is `ok`.
  [[nodiscard]] const Timed* timed() const { return std::get_if<Timed>(&outcome); }
  // Empty unless `impl` is a combination of a plug-in's knobs.
  [[nodiscard]] std::vector<Knob> knobs() const { return knobs_of(impl); }

  void add_note(std::string_view text) { note.append(note.empty() ? "" : "; ").append(text); }
};

// "ok", "oom", "unsupported", "wrong", "crashed" or "timeout".
std::string_view status_name(const Outcome& outcome);

// Empty for `ok`.
std::string_view reason_of(const Outcome& outcome);

// True for `wrong`, `crashed` and `timeout`: the statuses that make a command exit 1.
bool is_failure(const Outcome& outcome);

inline double tflops(const Case& problem, double ms) {
  return flops(problem) / (ms * 1e9);
}

bool is_kept(const Filter& filter, const Row& row);

// Marks the rows of `run --profile`. It is on each row, so that it survives merging and slicing.
inline constexpr std::string_view kProfiledNote = "profiled: the time is that of one first launch";

inline bool is_profiled(const Row& row) {
  return row.note.find(kProfiledNote) != std::string::npos;
}

// Finds rows by their identity. The rows must outlive the index.
class RowIndex {
 public:
  // Throws InputError if two rows have the same case and implementation.
  explicit RowIndex(std::span<const Row> rows);

  // Null if there is no such row.
  [[nodiscard]] const Row* find(const Case& problem, std::string_view impl) const;

  // Null also if the row has no time.
  [[nodiscard]] const Timed* find_timed(const Case& problem, std::string_view impl) const;

 private:
  std::map<std::pair<Case, std::string_view>, const Row*> rows_;
};

// Throws InputError, with the nearest name, unless some row is of `impl`.
void require_impl(std::span<const Row> rows, std::string_view impl);

// The same, but the name of a plug-in will do for a combination of its knobs.
void require_impl_or_plugin(std::span<const Row> rows, std::string_view name);

}  // namespace attnbench
