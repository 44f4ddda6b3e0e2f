#pragma once

#include <nlohmann/json_fwd.hpp>

#include "spec/case.hpp"
#include "spec/settings.hpp"

namespace attnbench {

// Keeps keys in the order written, which makes result files readable.
using Json = nlohmann::ordered_json;

// The readers throw InputError naming the key at fault. A missing axis or setting reads as its
// default, except `seq`, which has none. An unknown axis is refused: it is part of a row's identity.
Json case_to_json(const Case& c);
Case case_from_json(const Json& json);

Json settings_to_json(const Settings& settings);
Settings settings_from_json(const Json& json);

}  // namespace attnbench
