#include "api/dispatch.hpp"

#include <algorithm>
#include <iterator>

#include "fp8/decode_params.hpp"
#include "fp8/forward_params.hpp"
#include "fp8/serving_params.hpp"
#include "mla/decode_params.hpp"
#include "plan/families.hpp"
#include "sm90/backward_params.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels {
namespace {

constexpr const char* kPortable = "sm80";

// The portable kernels as they run on consumer cards, which have this much shared memory.
constexpr const char* kPortableSmall = "sm80-99k";
constexpr int kSmallSharedBytes = 99 * 1024;

template <typename... Configs>
std::vector<std::string> names_in_families() {
  std::vector<std::string> names;
  const auto add = [&](const auto& kernels) {
    for (const auto& kernel : kernels) {
      if (std::ranges::count(names, kernel.name) == 0) names.emplace_back(kernel.name);
    }
  };
  (add(compiled_kernels<Configs>()), ...);
  return names;
}

const std::vector<std::string>& serving_names() {
  static const std::vector<std::string> names =
      names_in_families<sm90::ServingConfig, mla::DecodeConfig, fp8::DecodeConfig, fp8::ServingConfig>();
  return names;
}

const std::vector<std::string>& hopper_names(Pass pass) {
  static const std::vector<std::string> forward =
      names_in_families<sm90::ForwardConfig, sm90::ServingConfig, mla::DecodeConfig, fp8::DecodeConfig,
                        fp8::ServingConfig, fp8::ForwardConfig>();
  static const std::vector<std::string> backward = names_in_families<sm90::BackwardConfig>();
  return pass == Pass::kFwd ? forward : backward;
}

// Whether a packed batch has many more keys than queries. A packed tile streams the keys of all its
// sequences, so such a batch is better served a request at a time.
constexpr bool has_cached_keys(const Problem& problem) {
  constexpr int64_t kCachedKeys = 128;  // a sequence
  return problem.kv_sequence_starts != nullptr && problem.sequences > 1 &&
         pattern_of(problem).features() == 0 &&
         problem.seq_kv - problem.seq >= kCachedKeys * problem.sequences;
}

// Whether the forward pass takes a serving kernel, whose tiles hold one request each.
bool is_served(const Problem& problem) {
  if (is_paged(problem) || problem.quantised_kv || problem.head_dim > kMaxHeadDim) return true;
  if (!problem.variant.empty()) return std::ranges::count(serving_names(), problem.variant) > 0;
  return has_cached_keys(problem);
}

std::optional<Plan> plan_hopper(const Problem& problem, Pass pass, const Card& card) {
  if (pass != Pass::kFwd) return sm90::plan_backward(problem, card);
  if (is_served(problem)) return sm90::plan_serving(problem, card);
  return problem.dtype == Dtype::kE4m3 ? fp8::plan_forward(problem, card) : sm90::plan_forward(problem, card);
}

std::optional<Plan> plan_portable(const Problem& problem, Pass pass, const Card& card) {
  if (pass != Pass::kFwd) return sm80::plan_backward(problem, card);
  return is_served(problem) ? sm80::plan_serving(problem, card) : sm80::plan_forward(problem, card);
}

}  // namespace

const std::vector<std::string>& variant_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all{kPortable, kPortableSmall};
    std::ranges::copy(hopper_names(Pass::kFwd), std::back_inserter(all));
    std::ranges::copy(hopper_names(Pass::kBwd), std::back_inserter(all));
    return all;
  }();
  return names;
}

Plan make_plan(Problem problem, Pass pass, const Card& card) {
  const std::string asked(problem.variant);
  if (!asked.empty() && std::ranges::count(variant_names(), asked) == 0) {
    throw std::invalid_argument("no kernel variant is named '" + asked + "'");
  }
  if (std::ranges::count(hopper_names(pass), asked) == 0) problem.variant = {};

  const std::string architecture = "sm_" + std::to_string(card.capability);
  if (card.capability < 80) {
    throw Unsupported("the fused kernels need sm_80 or newer, and this GPU is " + architecture);
  }
  if (pass != Pass::kFwd) check_has_backward(problem);
  std::optional<Plan> plan;
  if (card.capability == 90 && !asked.starts_with(kPortable)) plan = plan_hopper(problem, pass, card);
  if (!plan && problem.variant.empty()) {
    Card usable = card;
    if (asked == kPortableSmall) usable.shared_bytes = std::min(card.shared_bytes, kSmallSharedBytes);
    plan = plan_portable(problem, pass, usable);
  }
  if (!plan) {
    const std::string subject = problem.variant.empty() ? "this build" : "variant " + asked;
    throw Unsupported(subject + " has no kernel for this dtype and mask at head_dim " +
                      std::to_string(problem.head_dim) + " on " + architecture);
  }
  return *plan;
}

}  // namespace attnbench::kernels
