#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spec/filter.hpp"
#include "spec/keys.hpp"
#include "spec/settings.hpp"
#include "spec/sizes.hpp"

namespace attnbench {

inline constexpr std::size_t kMostCases = 100'000;

// A value and where it was written: "core.yaml:3: impls" or "--impls".
struct Written {
  std::string text;
  std::string where;
  std::string folder{};  // what a path in it is relative to
};

// What a spec file or a command line asks for. It holds only what was given; defaults come later.
struct Spec {
  std::string name;
  std::vector<Size> sizes;
  AxisValues axes;
  std::map<std::string_view, std::vector<Written>> settings;

  bool has(std::string_view key) const;

  // Throws InputError if the key, or the other of its "or" pair, is already set.
  void require_unset(const Key& key) const;

  // Checks one value or a comma-separated list, and appends it. `sizes` may name one of `own_sizes`.
  void add(const Key& key, const Written& value, std::span<const Size> own_sizes = {});
  void add_size(const Size& size);

  // Replaces what the flags set.
  void override_with(const Spec& flags);
};

// The settings with their defaults. `plugins` are the names that the command line loads; they join
// the implementations unless those already name one of them. Throws InputError for an unknown name.
Settings resolve_settings(const Spec& spec, std::span<const std::string> plugins = {});

// Whether the flags' --impls leave out the baseline that the spec names, which then no longer applies.
bool drops_baseline(const Spec& spec, const Spec& flags);

}  // namespace attnbench
