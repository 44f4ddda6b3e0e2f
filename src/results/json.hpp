// Rows and environments as JSON, in the result file's form: for the worker's protocol and the journal too.
// The readers throw InputError naming the key at fault.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "results/environment.hpp"
#include "results/row.hpp"
#include "spec/json.hpp"

namespace attnbench {

// `speedup` is written only if the baseline's time on the same case is given.
Json row_to_json(const Row& row, const Timed* baseline = nullptr);
Row row_from_json(const Json& json);

Json environment_to_json(const Environment& environment);
Environment environment_from_json(const Json& json);

// On one line. Unlike Json::dump it replaces invalid UTF-8, which a plug-in's message may hold.
std::string dump_json(const Json& json);

// The object `head` with a list added, one item a line. No tree of the whole list is ever built.
std::string dump_listing(const Json& head, std::string_view list_key, std::size_t count,
                         const std::function<std::string(std::size_t)>& dump_item);

}  // namespace attnbench
