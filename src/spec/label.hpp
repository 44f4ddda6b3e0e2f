// Text as a number, since an axis handles every value as one.
#pragma once

#include <cstdint>
#include <string_view>

namespace attnbench {

// Equal texts give equal labels, within one process.
enum class Label : std::int64_t { kNone = 0 };

// "none" is kNone. Any thread may call these, since result files are read side by side.
Label intern(std::string_view text);
std::string_view to_string(Label label);

// A digest names content that is too long to write out: a gist for people, '@', and a hash.
Label make_digest(std::string_view gist, std::uint64_t hash);
bool is_digest(std::string_view text);

// The gist of a digest, or else the label itself.
Label gist_of(Label label);

}  // namespace attnbench
