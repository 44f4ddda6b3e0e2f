// The kernel families. Each returns no plan when it has no kernel for the problem, or none of the name that
// the problem asks for.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "plan/card.hpp"
#include "plan/plan.hpp"

namespace attnbench::kernels {

namespace sm90 {
std::optional<Plan> plan_forward(const Problem& problem, const Card& card);
std::optional<Plan> plan_backward(const Problem& problem, const Card& card);
std::optional<Plan> plan_serving(const Problem& problem, const Card& card);
}  // namespace sm90

namespace fp8 {
std::optional<Plan> plan_forward(const Problem& problem, const Card& card);
}  // namespace fp8

namespace sm80 {
std::optional<Plan> plan_forward(const Problem& problem, const Card& card);
std::optional<Plan> plan_backward(const Problem& problem, const Card& card);
std::optional<Plan> plan_serving(const Problem& problem, const Card& card);
}  // namespace sm80

// A problem without features never runs a kernel that has code for them.
constexpr bool serves(unsigned features, unsigned wanted) {
  return wanted == 0 ? features == 0 : (wanted & ~features) == 0;
}

// Only some families have kernels whose V is narrower than their K.
template <typename Config>
constexpr int value_dim_of(const Config& config) {
  if constexpr (requires { config.value_dim; }) {
    return config.value_dim;
  } else {
    return config.head_dim;
  }
}

// Whether the problem names this kernel, or names none and the kernel `suits` it.
template <typename Kernel>
bool is_wanted(const Problem& problem, const Kernel& kernel, bool suits = true) {
  return problem.variant.empty() ? suits : kernel.name == problem.variant;
}

// The kernels that fit the problem and the card, and pass `wanted`.
template <typename Config, typename Wanted>
std::vector<const CompiledKernel<Config>*> fitting_kernels(const Problem& problem, const Card& card,
                                                           Wanted wanted) {
  const unsigned features =
      (pattern_of(problem).features() | (problem.softcap != 0 ? kSoftcap : 0)) & Config::kCompiledApart;
  std::vector<const CompiledKernel<Config>*> found;
  found.reserve(compiled_kernels<Config>().size());
  for (const CompiledKernel<Config>& kernel : compiled_kernels<Config>()) {
    const bool fits = kernel.entry.at(index_of(problem.dtype)) != nullptr &&
                      kernel.config.head_dim >= problem.head_dim &&
                      value_dim_of(kernel.config) >= problem.value_dim() &&
                      kernel.shared_bytes <= card.shared_bytes && serves(kernel.config.features, features);
    if (fits && wanted(kernel)) found.push_back(&kernel);
  }
  return found;
}

// Of those, the ones with the least padding.
template <typename Config, typename Wanted>
std::vector<const CompiledKernel<Config>*> tightest_kernels(const Problem& problem, const Card& card,
                                                            Wanted wanted) {
  const auto channels = [](const auto* kernel) {
    return kernel->config.head_dim + value_dim_of(kernel->config);
  };
  auto found = fitting_kernels<Config>(problem, card, wanted);
  if (found.empty()) return found;
  const int least = channels(std::ranges::min(found, {}, channels));
  std::erase_if(found, [&](const auto* kernel) { return channels(kernel) > least; });
  return found;
}

// The first of those, or null.
template <typename Config, typename Wanted>
const CompiledKernel<Config>* tightest_kernel(const Problem& problem, const Card& card, Wanted wanted) {
  const auto kernels = tightest_kernels<Config>(problem, card, wanted);
  return kernels.empty() ? nullptr : kernels.front();
}

// The name in a result row, such as "128x128/d96" or "dq/d192v128".
template <typename Config>
std::string full_name(const CompiledKernel<Config>& kernel) {
  const int value_dim = value_dim_of(kernel.config);
  return std::string(kernel.name) + "/d" + std::to_string(kernel.config.head_dim) +
         (value_dim != kernel.config.head_dim ? "v" + std::to_string(value_dim) : "");
}

template <typename Config>
std::string full_names(const std::vector<const CompiledKernel<Config>*>& kernels) {
  std::string names;
  for (const CompiledKernel<Config>* kernel : kernels)
    names.append(names.empty() ? "" : "+").append(full_name(*kernel));
  return names;
}

}  // namespace attnbench::kernels
