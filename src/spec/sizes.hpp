#pragma once

#include <span>
#include <string>
#include <string_view>

#include "spec/filter.hpp"

namespace attnbench {

// One shape under a name: a single value for each shape axis that it mentions.
struct Size {
  std::string name;
  AxisValues shape;
};

std::span<const Size> builtin_sizes();

// Looks among `own` first, then among the built-in sizes in any letter case. Throws InputError.
const Size& find_size(std::string_view name, std::span<const Size> own = {});

}  // namespace attnbench
