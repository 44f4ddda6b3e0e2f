#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spec/case.hpp"

namespace attnbench {

// One spelling of a value that is a word rather than a number.
struct Word {
  std::string_view text;
  std::int64_t value;
};

// The one declaration of an axis. Flags, spec keys, help, JSON and table columns derive from it.
// Every value is handled as an int64: a count, an enumerator, a boolean, a double's bits or a Label.
struct Axis {
  enum class Kind { kCount, kWord, kBoolean, kProbability, kLabel };

  std::string_view name;                       // in JSON and tables
  std::vector<std::string_view> aliases = {};  // further spec keys and flags
  Kind kind = Kind::kCount;
  std::int64_t minimum = 1;          // of a count
  std::span<const Word> words = {};  // the first spelling of a value is the one written
  bool is_shape = false;             // a named size fixes it
  bool is_quiet = false;             // tables do not mention it at its default
  std::string_view help;

  // Null for `tokens` and `hidden`, which only serve to derive other axes.
  std::int64_t (*get)(const Case&) = nullptr;
  void (*set)(Case&, std::int64_t) = nullptr;
  Label Case::*label = nullptr;  // the field of a kLabel axis

  // A value, a doubling range or "both". A path is relative to `folder`. Throws InputError.
  std::vector<std::int64_t> parse(std::string_view text, std::string_view folder = {}) const;
  bool accepts(std::int64_t value) const;
  std::string format(std::int64_t value) const;
  std::string text_of(const Case& c) const { return format(get(c)); }
};

// The axes of Case, in the order of its fields.
std::span<const Axis> case_axes();

// Those, followed by `tokens` and `hidden`.
std::span<const Axis> spec_axes();

// The spec axis with exactly this name. Throws std::out_of_range.
const Axis& axis_named(std::string_view name);

// "--head-dim" for "head_dim".
std::string flag_for(std::string_view key);

}  // namespace attnbench
