#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "results/json.hpp"

namespace attnbench {

std::string dump_json(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string dump_listing(const Json& head, std::string_view list_key, std::size_t count,
                         const std::function<std::string(std::size_t)>& dump_item) {
  std::string text = "{\n";
  for (const auto& item : head.items())
    text += fmt::format(" \"{}\": {},\n", item.key(), dump_json(item.value()));
  text += fmt::format(" \"{}\": [", list_key);
  for (std::size_t i = 0; i < count; ++i) {
    text += i == 0 ? "\n  " : ",\n  ";
    text += dump_item(i);
  }
  text += "\n ]\n}\n";
  return text;
}

}  // namespace attnbench
