#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spec/axes.hpp"

namespace attnbench {

// The values given for each axis, by its name. An axis that was not given is absent.
using AxisValues = std::map<std::string_view, std::vector<AxisValue>>;

// The batch that `tokens` gives at a seq, and the heads that `hidden` gives at a head_dim.
inline std::int64_t derived_count(std::int64_t total, std::int64_t each) {
  return total < each ? 1 : total / each;
}

inline void apply_totals(PlannedCase& planned) {
  Case& c = planned.problem;
  if (planned.origin.tokens != 0) c.batch = derived_count(planned.origin.tokens, c.seq);
  if (planned.origin.hidden != 0) c.heads = derived_count(planned.origin.hidden, c.head_dim);
}

// Whether a run with this value would have produced the case. So top-left keeps the cases of equal
// lengths, which are stored as bottom-right.
bool has_value(const Case& c, const Axis& axis, const AxisValue& value);

// Slices cases that already exist, such as stored rows. An empty filter keeps everything.
struct Filter {
  AxisValues axes;
  std::vector<std::string> sizes;
  std::vector<std::string> impls;

  bool keeps_case(const Case& c, const CaseOrigin& origin) const;
  // Whether `model` and `tp` keep these layers. Several models may share a case.
  bool keeps_layers(const ModelLayers& layers) const;
  CaseOrigin kept_origin(CaseOrigin origin) const;
  bool keeps_impl(std::string_view impl) const;
};

}  // namespace attnbench
