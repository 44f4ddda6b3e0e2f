// Runs an implementation that cannot take packed sequences on a padded copy of them, as its users must.
#pragma once

#include <functional>
#include <memory>

#include "bench/implementation.hpp"

namespace attnbench {

// Both copies only enqueue. Entry b * sequences + s of `padded` is sequence s of `packed`, followed by zeros.
struct Padding {
  using Copy = std::function<void(const TensorView& packed, const TensorView& padded)>;

  Copy pad;
  Copy unpad;
};

// The plan must not look at the problem's addresses before prepare(), nor read O in its backward pass.
using MakePlan = std::function<std::unique_ptr<Plan>(const Problem& stored)>;

// make_plan(problem), unless the problem is packed. Then make_plan gets the padded batch, whose pattern is
// still the packed one, and the copies in both directions are part of each pass.
std::unique_ptr<Plan> plan_padded(const Problem& problem, Padding padding, const MakePlan& make_plan);

}  // namespace attnbench
