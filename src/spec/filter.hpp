#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spec/case.hpp"

namespace attnbench {

// The values given for each axis, by its name. An axis that was not given is absent.
using AxisValues = std::map<std::string_view, std::vector<std::int64_t>>;

// Slices cases that already exist, such as stored rows. An empty filter keeps everything.
struct Filter {
  AxisValues axes;
  std::vector<std::string> sizes;
  std::vector<std::string> impls;

  bool keeps_case(const Case& c, const CaseOrigin& origin) const;
  bool keeps_impl(std::string_view impl) const;
};

}  // namespace attnbench
