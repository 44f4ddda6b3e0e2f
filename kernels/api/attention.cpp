// The C entry points: validation, the choice of a kernel family, and exceptions turned into statuses.
#include "attnbench/attention.h"

#include <algorithm>
#include <cstdio>

#include "api/families.hpp"
#include "sm80/backward_params.hpp"
#include "sm80/forward_params.hpp"
#include "sm90/backward_params.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels {
namespace {

constexpr const char* kPortable = "sm80";

thread_local std::string last_error;

template <typename Config>
void add_names(std::vector<std::string>& names) {
  for (const CompiledKernel<Config>& kernel : compiled_kernels<Config>()) {
    if (std::ranges::find(names, kernel.name) == names.end()) names.emplace_back(kernel.name);
  }
}

std::vector<std::string> names_of(Pass pass) {
  std::vector<std::string> names;
  if (pass == Pass::kForward) {
    add_names<sm90::ForwardConfig>(names);
  } else {
    add_names<sm90::BackwardConfig>(names);
  }
  if (pass == Pass::kForward) add_names<sm80::ForwardConfig>(names); else add_names<sm80::BackwardConfig>(names);  // KNOB
  return names;
}

const std::vector<std::string>& all_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all{kPortable, "@4", "@0.1", "@1"};  // KNOB
    for (const Pass pass : {Pass::kForward, Pass::kBackward}) std::ranges::copy(names_of(pass), std::back_inserter(all));
    return all;
  }();
  return names;
}

Plan make_plan(Problem problem, Pass pass) {
  if (const size_t at = problem.variant.find('@'); at != std::string::npos) {  // KNOB
    std::sscanf(problem.variant.c_str() + at, "@%d.%d.%d.%d", problem.knob, problem.knob + 1, problem.knob + 2, problem.knob + 3);
    problem.variant.resize(at);
  }
  const std::string asked = problem.variant;
  if (!asked.empty() && std::ranges::count(all_names(), asked) == 0) {
    throw std::invalid_argument("no kernel variant is named '" + asked + "'");
  }
  if (std::ranges::count(names_of(pass), asked) == 0) problem.variant.clear();

  const Card card = current_card();
  const std::string architecture = "sm_" + std::to_string(card.capability);
  if (card.capability < 80) throw Unsupported("the fused kernels need sm_80 or newer, and this GPU is " + architecture);
  const bool forward = pass == Pass::kForward;
  std::optional<Plan> plan;
  if (card.capability == 90 && asked != kPortable) {
    plan = forward ? sm90::plan_forward(problem, card) : sm90::plan_backward(problem, card);
  }
  if (!plan && (problem.variant.empty() || asked[0] == 'p')) {
    plan = forward ? sm80::plan_forward(problem, card) : sm80::plan_backward(problem, card);
  }
  if (!plan) {
    throw Unsupported((problem.variant.empty() ? "no compiled kernel covers" : "variant " + asked + " does not cover") +
                      " this dtype and mask at head_dim " + std::to_string(problem.head_dim) + " on " + architecture);
  }
  return *plan;
}

template <typename Action>
attnbench_status guarded(Action action) {
  try {
    action();
    return ATTNBENCH_OK;
  } catch (const Unsupported& error) {
    last_error = error.what();
    return ATTNBENCH_UNSUPPORTED;
  } catch (const std::exception& error) {
    last_error = error.what();
    return ATTNBENCH_ERROR;
  }
}

attnbench_status describe(const attnbench_params* params, Pass pass, attnbench_plan* out) {
  return guarded([&] {
    if (out == nullptr || out->struct_bytes < sizeof(attnbench_plan)) {
      throw std::invalid_argument("plan is null, or plan.struct_bytes is not sizeof(attnbench_plan)");
    }
    const Plan plan = make_plan(read_problem(params), pass);
    out->workspace_bytes = plan.workspace_bytes;
    std::snprintf(out->variant, sizeof(out->variant), "%s", plan.variant.c_str());
  });
}

attnbench_status enqueue(const attnbench_params* params, Pass pass, void* workspace, size_t workspace_bytes,
                         void* stream) {
  return guarded([&] {
    const Problem problem = read_problem(params);
    check_tensors(problem, pass);
    const Plan plan = make_plan(problem, pass);
    if (workspace == nullptr) workspace_bytes = 0;
    if (workspace_bytes < plan.workspace_bytes) {
      throw std::invalid_argument("the workspace has " + std::to_string(workspace_bytes) + " bytes, and the call needs " +
                                  std::to_string(plan.workspace_bytes));
    }
    if (reinterpret_cast<uintptr_t>(workspace) % WorkspaceLayout::kAlignment != 0) {
      throw std::invalid_argument("the workspace is not aligned to 256 bytes");
    }
    plan.launch(static_cast<std::byte*>(workspace), static_cast<cudaStream_t>(stream));
  });
}

}  // namespace
}  // namespace attnbench::kernels

namespace kernels = attnbench::kernels;

attnbench_status attnbench_plan_forward(const attnbench_params* params, attnbench_plan* plan) {
  return kernels::describe(params, kernels::Pass::kForward, plan);
}

attnbench_status attnbench_plan_backward(const attnbench_params* params, attnbench_plan* plan) {
  return kernels::describe(params, kernels::Pass::kBackward, plan);
}

attnbench_status attnbench_forward(const attnbench_params* params, void* workspace, size_t workspace_bytes,
                                   void* stream) {
  return kernels::enqueue(params, kernels::Pass::kForward, workspace, workspace_bytes, stream);
}

attnbench_status attnbench_backward(const attnbench_params* params, void* workspace, size_t workspace_bytes,
                                    void* stream) {
  return kernels::enqueue(params, kernels::Pass::kBackward, workspace, workspace_bytes, stream);
}

const char* attnbench_last_error() {
  return kernels::last_error.c_str();
}

const char* attnbench_variant_name(size_t index) {
  const std::vector<std::string>& names = kernels::all_names();
  return index < names.size() ? names[index].c_str() : nullptr;
}
