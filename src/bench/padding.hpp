// Runs an implementation that takes only plain dense tensors on a padded, gathered and dequantised copy of a
// problem, as its users must.
#pragma once

#include <functional>
#include <memory>

#include "bench/implementation.hpp"
#include "problem/stored_rows.hpp"

namespace attnbench {

// Both copies only enqueue. Entry s of `padded` is sequence s, followed by zeros.
struct Padding {
  // `padded` gets the real values, in its own dtype.
  std::function<void(const StoredRows& source, const TensorView& padded)> gather;
  std::function<void(const TensorView& packed, const TensorView& padded, const int32_t* starts)> unpad;
};

// The operator must not look at the problem's addresses before prepare(), nor read O in its backward pass.
using MakeOperator = std::function<std::unique_ptr<Operator>(const Problem& stored)>;

// bind(problem), unless the problem is packed, paged or in e4m3. Then bind gets a dense batch in the output's
// dtype, whose pattern is still the packed one, and the copies in both directions are part of each pass.
std::unique_ptr<Operator> bind_padded(const Problem& problem, Padding padding, const MakeOperator& bind);

}  // namespace attnbench
