#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "attnbench/plugin.h"

namespace attnbench::cudnn {

// A mask as cuDNN takes it: a query whose diagonal is key d sees the keys in (d - left, d + right].
struct Band {
  std::optional<int64_t> left;
  std::optional<int64_t> right;
  bool bottom_right = false;
};

// The plainest band that gives the problem's mask, since cuDNN's fastest kernels take the fewest options:
// a causal decode step, for one, needs no mask at all.
inline Band band_of(const attnbench_problem& problem) {
  const int64_t diagonal = problem.causal_align == ATTNBENCH_BOTTOM_RIGHT ? problem.seq_kv - problem.seq : 0;
  const int64_t unlimited = problem.seq + problem.seq_kv;
  const int64_t left = problem.window == 0 ? unlimited : std::min(problem.window, unlimited);
  const int64_t right = problem.causal != 0 ? 0 : left - 1;
  const bool hides_earlier_keys = problem.seq - 1 + diagonal >= left;
  const bool hides_later_keys = diagonal + right < problem.seq_kv - 1;
  if (!hides_earlier_keys && !hides_later_keys) return {};
  // Some cuDNN releases take a left bound only together with a right one.
  return {.left = hides_earlier_keys ? std::optional(left) : std::nullopt,
          .right = right,
          .bottom_right = diagonal != 0};
}

}  // namespace attnbench::cudnn
