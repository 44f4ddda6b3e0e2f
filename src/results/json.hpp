// Rows and environments as JSON, in the result file's form: for the worker's protocol and the journal too.
// The readers throw InputError naming the key at fault.
#pragma once

#include <string>

#include "results/environment.hpp"
#include "results/row.hpp"
#include "spec/json.hpp"

namespace attnbench {

// `speedup` is written only if the baseline's time on the same case is given.
Json row_to_json(const Row& row, const Timed* baseline = nullptr);
Row row_from_json(const Json& json);

Json environment_to_json(const Environment& environment);
Environment environment_from_json(const Json& json);

// An integer where the count fits one.
Json flops_to_json(const Case& spec);

// On one line. Unlike Json::dump it replaces invalid UTF-8, which a plug-in's message may hold.
std::string dump_json(const Json& json);

}  // namespace attnbench
