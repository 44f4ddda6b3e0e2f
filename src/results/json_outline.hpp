// Nearly all of a large result file is samples, which the JSON library reads ten times slower than
// std::from_chars does. So arrays of numbers are lifted out before it parses the rest, and put back after.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spec/json.hpp"

namespace attnbench {

using LiftedArrays = std::vector<std::vector<double>>;

struct JsonOutline {
  std::string text;  // with each array of numbers replaced by [its position in `arrays`]
  LiftedArrays arrays;
};

// Leaves syntax errors for the parser. Throws InputError for nesting and objects too large for a result file,
// since the library copies nested values by recursion and finds keys by a linear search.
JsonOutline outline_json(std::string_view text);

// Takes a part of the parsed outline to what its text stands for, and frees the arrays that it used.
void restore_arrays(Json& json, LiftedArrays& arrays);

}  // namespace attnbench
