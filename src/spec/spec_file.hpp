#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "spec/spec.hpp"

namespace attnbench {

// Reads YAML or JSON. Throws InputError, starting "<file>:<line>:".
Spec parse_spec(std::string_view text, const std::string& file);

// A spec without a `name` takes its file's.
Spec read_spec(const std::filesystem::path& path);

// The names of the specs in a folder, sorted.
std::vector<std::string> config_names(const std::filesystem::path& configs);

// The file that `name` is, or else the spec of that name among `configs`. Throws InputError.
std::filesystem::path find_spec(const std::string& name, const std::filesystem::path& configs);

}  // namespace attnbench
