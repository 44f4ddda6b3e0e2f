#pragma once

#include <span>
#include <string_view>

namespace attnbench {

// An implementation that ships with attnbench. Whether it can run here is for the worker to say.
struct KnownImpl {
  std::string_view name;
  bool needs_python;
  std::string_view help;
};

std::span<const KnownImpl> known_impls();

// By canonical name; "fused:NAME" finds "fused". Null for a plug-in's name.
const KnownImpl* find_known_impl(std::string_view name);

}  // namespace attnbench
