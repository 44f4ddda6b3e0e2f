#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace attnbench {

// Whether stdout is a terminal that takes colour, and NO_COLOR is not set.
bool stdout_has_colour();

// "attnbench: <text>" on stderr.
void print_notice(std::string_view text);

// Writes to the file, atomically if it is a regular one, or else to stdout. Throws InputError for
// a path that cannot be written, and std::system_error when the write itself fails.
void write_output(std::string_view text, const std::optional<std::string>& path = std::nullopt);

}  // namespace attnbench
