// Shapes and inputs on which attention kernels have been known to fail.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "bench/inputs.hpp"
#include "spec/case.hpp"

namespace attnbench {

struct EdgeCase {
  enum class Cost {
    kSmall,
    kLarge,  // too slow under compute-sanitizer; the CPU runs it in one dtype
    kHuge,   // gigabytes: one dtype, and not on the CPU
  };

  std::string_view name;
  std::vector<Case> shapes{};
  InputRecipe inputs{};
  int64_t k_stride_mult = 1;
  std::vector<Dtype> dtypes{};  // empty is all of them
  bool forward_only = false;
  bool binds_only_fused = false;
  Cost cost = Cost::kSmall;
};

const std::vector<EdgeCase>& edge_cases();

// Throws InputError.
const EdgeCase& edge_case_named(std::string_view name);

// True for `fused` and `fused:NAME`.
bool is_fused(std::string_view impl);

}  // namespace attnbench
