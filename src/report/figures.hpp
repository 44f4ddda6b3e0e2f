// Numbers as people read them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace attnbench {

// That many significant digits, and never fewer than the whole part has: "0.0951", "12.3", "1234".
std::string format_figure(double value, int digits = 3);

// "1.05" or "12.3".
std::string format_ratio(double ratio);

// "32 MiB" when that is exact, else "32.1 MiB".
std::string format_size(double bytes);

// 0.42 gives "42%".
std::string format_share(double share);

// A ratio as a signed change: 1.18 gives "+18.0%".
std::string format_change(double ratio);

// "1 row", "2 rows".
std::string format_count(std::size_t count, std::string_view noun);

}  // namespace attnbench
