#include "results/row.hpp"

#include <array>

namespace attnbench {

std::string_view status_name(const Outcome& outcome) {
  static constexpr std::array<std::string_view, std::variant_size_v<Outcome>> kNames = {
      "ok", "oom", "unsupported", "wrong", "crashed", "timeout"};
  return kNames.at(outcome.index());
}

std::string_view reason_of(const Outcome& outcome) {
  return std::visit(
      [](const auto& alternative) -> std::string_view {
        if constexpr (requires { alternative.reason; }) {
          return alternative.reason;
        } else {
          return {};
        }
      },
      outcome);
}

bool is_failure(const Outcome& outcome) {
  return std::holds_alternative<Wrong>(outcome) || std::holds_alternative<Crashed>(outcome) ||
         std::holds_alternative<TimedOut>(outcome);
}

bool is_kept(const Filter& filter, const Row& row) {
  return filter.keeps_impl(row.impl) && filter.keeps_case(row.spec, row.origin);
}

}  // namespace attnbench
