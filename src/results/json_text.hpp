// From a file's bytes to JSON, whatever editor or tool saved it. Both functions throw InputError.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "results/json_outline.hpp"

namespace attnbench {

// Reads pipes too, so that `<(git show main:results.json)` works.
std::string read_bytes(const std::filesystem::path& path);

// Takes UTF-8, with or without a byte order mark, and UTF-16. The text must hold an object.
// Gives its outline, so each part needs restore_arrays with `arrays` before it is read.
Json parse_json_outline(std::string_view bytes, LiftedArrays& arrays);

}  // namespace attnbench
