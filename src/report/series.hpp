// The cases of a sheet that differ only in length: what a chart's line may join.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "report/view.hpp"

namespace attnbench {

struct Series {
  std::string label{};  // what sets it apart from the sheet's other series; empty if it is the only one
  std::vector<const CaseView*> cases{};  // by rising length
};

struct SheetSeries {
  bool along_keys = false;  // seq is the same throughout, as in decoding, so the length is seq_kv
  bool batch_follows_length = false;
  std::string constants{};
  std::vector<Series> series{};

  [[nodiscard]] std::string_view length_name() const { return along_keys ? "seq_kv" : "seq"; }
  [[nodiscard]] std::int64_t length_of(const Case& spec) const { return along_keys ? spec.seq_kv : spec.seq; }
};

// The result points into `sheet`.
SheetSeries split_into_series(const Sheet& sheet);

}  // namespace attnbench
