#include "results/json_fields.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace attnbench {
namespace {

[[noreturn]] void refuse(const Json& json, std::string_view expected) {
  const std::string found = json.is_number() ? json.dump() : json.type_name();
  throw InputError(fmt::format("expected {}, found {}", expected, found));
}

}  // namespace

bool as_boolean(const Json& json) {
  if (!json.is_boolean()) refuse(json, "true or false");
  return json.get<bool>();
}

std::int64_t as_count(const Json& json) {
  // jq and JavaScript write large integers as floats, and may round the largest up to 2^63.
  constexpr double kLimit = 0x1p63;
  const double value = json.is_number() ? json.get<double>() : -1;
  if (value < 0 || value > kLimit || value != std::floor(value)) refuse(json, "a whole number from 0 up");
  return value == kLimit ? std::numeric_limits<std::int64_t>::max() : json.get<std::int64_t>();
}

double as_number(const Json& json) {
  if (!json.is_number() || json.get<double>() < 0) refuse(json, "a number from 0 up");
  return json.get<double>();
}

std::string as_text(const Json& json) {
  if (!json.is_string()) refuse(json, "a string");
  return json.get<std::string>();
}

const Json& as_array(const Json& json) {
  if (!json.is_array()) refuse(json, "an array");
  return json;
}

const Json& as_object(const Json& json) {
  if (!json.is_object()) refuse(json, "an object");
  return json;
}

const Json* find_field(const Json& object, std::string_view key) {
  const auto found = as_object(object).find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace attnbench
