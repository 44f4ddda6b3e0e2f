// Which Hopper forward kernel runs a problem, and in which tiles.
#pragma once

#include "plan/tiling.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels::sm90 {

struct ForwardChoice {
  const CompiledKernel<ForwardConfig>* kernel = nullptr;  // null if there is none
  Tiling tiling{};
};

ForwardChoice choose_forward(const Problem& problem, const Card& card);

}  // namespace attnbench::kernels::sm90
