#include "cli/command.hpp"

namespace attnbench {

std::optional<std::string> Arguments::value(const std::string& name) const {
  const std::vector<std::string> given = values(name);
  return given.empty() ? std::nullopt : std::optional(given.back());
}

std::vector<std::string> Arguments::values(const std::string& name) const {
  const auto found = options.find(name);
  return found == options.end() ? std::vector<std::string>() : found->second;
}

}  // namespace attnbench
