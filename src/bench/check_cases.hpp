// The cases that `attnbench check` runs when it is given no shape: edge cases, on which attention kernels
// have been known to fail, and random shapes. Needs no device.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bench/inputs.hpp"
#include "spec/case.hpp"
#include "spec/settings.hpp"

namespace attnbench {

struct EdgeCase {
  enum class Cost {
    kSmall,
    kLarge,  // too slow under compute-sanitizer; the CPU runs it in one dtype
    kHuge,   // gigabytes: one dtype, and not on the CPU
  };

  std::string_view name;
  std::vector<Case> shapes{};
  std::vector<Case> gpu_shapes{};  // too slow for the CPU and for compute-sanitizer; they run in one dtype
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

struct CheckCase {
  Case problem{};
  std::string edge{};  // the name of an edge case, which decides the inputs; empty for a random shape
};

struct CheckSelection {
  DeviceKind device = DeviceKind::kCuda;  // the CPU gets smaller random shapes, and no huge edge case
  std::int64_t random_count = 200;
  std::uint64_t seed = 0;
  bool small = false;           // only cases that are quick under compute-sanitizer
  std::string edge{};           // only this edge case, and no random shapes
  std::vector<Dtype> dtypes{};  // empty is all of them; random shapes are drawn from those given
  std::vector<Pass> passes{};   // likewise
};

// The edge cases, then the random shapes. Throws InputError for an unknown edge case.
std::vector<CheckCase> check_cases(const CheckSelection& selection);

// True if the edge case binds only `fused`, so that a `wrong` row of `impl` is a known limit.
bool is_known_limit(std::string_view edge, std::string_view impl);

// The same for a row that is `wrong` with this reason, and also true where cuDNN has let the NaN in the rest
// of a sequence's last page into O. Needs a resolved case.
bool is_known_limit(const CheckCase& c, std::string_view impl, std::string_view reason);

}  // namespace attnbench
