// Runs an implementation that cannot take packed sequences on a padded copy of them, as its users must.
#pragma once

#include <functional>
#include <memory>

#include "bench/implementation.hpp"
#include "problem/stored_rows.hpp"

namespace attnbench {

// Both copies only enqueue. Entry b * sequences + s of `padded` is sequence s of `packed`, followed by zeros.
struct Padding {
  using Copy = std::function<void(const TensorView& packed, const TensorView& padded, const int32_t* starts)>;

  Copy pad;
  Copy unpad;
  // As `pad`, for a source that may be dense, paged or in e4m3. `padded` gets the real values, in its own
  // dtype.
  std::function<void(const StoredRows& source, const TensorView& padded)> gather{};
};

// The operator must not look at the problem's addresses before prepare(), nor read O in its backward pass.
using MakeOperator = std::function<std::unique_ptr<Operator>(const Problem& stored)>;

// bind(problem), unless the problem is packed. Then bind gets the padded batch, whose pattern is
// still the packed one, and the copies in both directions are part of each pass.
std::unique_ptr<Operator> bind_padded(const Problem& problem, Padding padding, const MakeOperator& bind);

}  // namespace attnbench
