// FP8 shares no table, mean or ranking with another dtype, and its kinds share none with each other.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "spec/case.hpp"

namespace attnbench {

// "bf16", or "bf16 with K and V in e4m3".
inline std::string dtype_words(const Attention& attention) {
  std::string words(to_string(attention.dtype));
  if (attention.quantised_kv) words.append(" with K and V in ").append(to_string(attention.kv_dtype()));
  return words;
}

// Empty without FP8.
inline std::string fp8_kind(const Attention& attention) {
  return is_quantised(attention) ? dtype_words(attention) : "";
}

struct Precision {
  std::string kind{};       // as fp8_kind() gives it
  std::string qualifier{};  // for titles: " in e4m3" or " without FP8"; empty if nothing is in FP8

  [[nodiscard]] bool covers(const Attention& attention) const { return fp8_kind(attention) == kind; }
};

// Those of the items' cases, in the order that they first appear.
template <class Items, class CaseOf>
std::vector<Precision> precisions_in(const Items& items, CaseOf case_of) {
  std::vector<Precision> precisions;
  for (const auto& item : items) {
    const std::string kind = fp8_kind(case_of(item));
    if (std::ranges::count(precisions, kind, &Precision::kind) == 0)
      precisions.push_back({kind, kind.empty() ? " without FP8" : " in " + kind});
  }
  if (precisions.size() == 1 && precisions.front().kind.empty()) precisions.front().qualifier.clear();
  return precisions;
}

}  // namespace attnbench
