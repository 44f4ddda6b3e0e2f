// The element types of inputs, which add e4m3 to those of outputs.
#pragma once

#include <cuda_fp8.h>

#include "common/element.cuh"

namespace attnbench::kernels {

// A float becomes the nearest one, and at most kLargestE4m3.
using E4m3 = __nv_fp8_e4m3;

// As with_storage_type, for any dtype.
template <typename Action>
void with_element_type(Dtype dtype, Action action) {
  if (dtype == Dtype::kE4m3) {
    action(E4m3{});
  } else {
    with_storage_type(dtype, action);
  }
}

// Calls `action` with a value of the type that e4m3 is widened to: f16 for that dtype, and otherwise bf16.
template <typename Action>
void with_widened_type(Dtype dtype, Action action) {
  if (dtype == Dtype::kF16) {
    action(__half{});
  } else {
    action(__nv_bfloat16{});
  }
}

}  // namespace attnbench::kernels
