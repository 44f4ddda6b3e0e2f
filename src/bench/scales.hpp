// The scales that a case's tensors in e4m3 are given.
#pragma once

#include <vector>

#include "spec/case.hpp"

namespace attnbench {

// Masks and dropout keep the reference from taking packed sequences one by one, so there they share their
// scales.
bool has_scales_by_sequence(const Case& c);

// The scale of Q, K or V where all of its sequences and heads have the same; 1 unless it is in e4m3. It is a
// power of two, so that an input that e4m3 can hold stays exact.
float common_scale(const Case& c, TensorView Problem::*tensor);

// Dense [sequences, kv_heads]. Each is near the common one, no power of two, and far from its neighbours.
std::vector<float> varied_scales(const Case& c, TensorView Problem::*tensor);

}  // namespace attnbench
