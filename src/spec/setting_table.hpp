#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "spec/settings.hpp"

namespace attnbench {

// A setting as it is stored; std::monostate when it is unset.
using SettingValue =
    std::variant<std::monostate, std::int64_t, double, std::string, std::vector<std::string>>;

// The one declaration of a setting. Its flag, spec key, help and JSON derive from it.
struct Setting {
  std::string_view name;
  std::string_view value_name;
  std::string_view help;
  void (*read)(Settings&, std::string_view text);  // throws InputError
  SettingValue (*write)(const Settings&);
};

std::span<const Setting> setting_table();

}  // namespace attnbench
