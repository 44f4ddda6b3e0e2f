#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "spec/spec.hpp"

// Every spec key is also a flag.
namespace attnbench {

Option key_option(const Key& key);

// One for each key, and --no-flush.
std::vector<Option> spec_options();

// The spec that the flags amount to. `--sizes` may name one of `own_sizes`.
Spec read_spec_flags(const Arguments& arguments, std::span<const Size> own_sizes = {});

// The key's flag's value, if it was given.
std::optional<std::string> key_value(const Arguments& arguments, std::string_view key);

}  // namespace attnbench
