// Nearly all of a large result file is samples, which the JSON library reads ten times slower than
// std::from_chars does. So arrays of numbers are lifted out before it parses the rest, and put back after.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spec/json.hpp"

namespace attnbench {

struct JsonOutline {
  std::string text;  // with each array of numbers replaced by [its position in `arrays`]
  std::vector<std::vector<double>> arrays;
};

// Leaves syntax errors for the parser. Throws InputError for nesting and objects too large for a result file,
// since the library copies nested values by recursion and finds keys by a linear search.
JsonOutline outline_json(std::string_view text);

// Takes the parsed outline to what the whole text stands for.
void restore_arrays(Json& json, JsonOutline& outline);

}  // namespace attnbench
