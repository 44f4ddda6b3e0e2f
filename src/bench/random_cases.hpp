#pragma once

#include <cstdint>

#include "bench/check_cases.hpp"

namespace attnbench {

// The selection's random shape number `index`. It does not depend on how many are asked for.
Case random_case(const CheckSelection& selection, int64_t index);

}  // namespace attnbench
