#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "spec/axes.hpp"
#include "spec/setting_table.hpp"

namespace attnbench {

// Something that a spec or a flag can set: `name`, `sizes`, an axis or a setting.
struct Key {
  std::string_view name;
  std::vector<std::string_view> aliases = {};
  std::string_view value_name;
  std::string_view help;
  const Axis* axis = nullptr;
  const Setting* setting = nullptr;

  bool takes_list() const { return axis != nullptr || name == "sizes" || name == "impls"; }
  bool is_shape() const { return axis != nullptr && axis->is_shape; }

  // The other key of an "or" pair such as batch or tokens, or empty.
  std::string_view rival() const;
};

std::span<const Key> spec_keys();

// By name or alias, in any letter case and with '-' for '_'. Throws InputError with the nearest name.
const Key& find_key(std::string_view text);

}  // namespace attnbench
