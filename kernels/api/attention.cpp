// The C entry points: argument checks, and exceptions turned into statuses.
#include "attnbench/attention.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "api/dispatch.hpp"

namespace attnbench::kernels {
namespace {

constexpr size_t kFirstPlanBytes = offsetof(attnbench_plan, variant) + sizeof(attnbench_plan::variant);

thread_local std::string last_error;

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
    if (out == nullptr || out->struct_bytes < kFirstPlanBytes) {
      throw std::invalid_argument("plan is null, or plan.struct_bytes is not sizeof(attnbench_plan)");
    }
    const Problem problem = read_problem(params);
    const Plan plan = make_plan(problem, pass, current_card());
    attnbench_plan answer{.struct_bytes = out->struct_bytes, .workspace_bytes = plan.workspace_bytes};
    std::snprintf(answer.variant, sizeof(answer.variant), "%s", plan.variant.c_str());
    std::memset(out, 0, answer.struct_bytes);
    std::memcpy(out, &answer, std::min(answer.struct_bytes, sizeof(answer)));
  });
}

attnbench_status enqueue(const attnbench_params* params, Pass pass, void* workspace, size_t workspace_bytes,
                         void* stream) {
  return guarded([&] {
    const Problem problem = read_problem(params);
    if (pass != Pass::kFwd) check_has_backward(problem);
    check_tensors(problem, pass);
    const Plan plan = make_plan(problem, pass, current_card());
    if (workspace == nullptr) workspace_bytes = 0;
    if (workspace_bytes < plan.workspace_bytes) {
      throw std::invalid_argument("the workspace has " + std::to_string(workspace_bytes) +
                                  " bytes, and the call needs " + std::to_string(plan.workspace_bytes));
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
using attnbench::Pass;

attnbench_status attnbench_plan_forward(const attnbench_params* params, attnbench_plan* plan) {
  return kernels::describe(params, Pass::kFwd, plan);
}

attnbench_status attnbench_plan_backward(const attnbench_params* params, attnbench_plan* plan) {
  return kernels::describe(params, Pass::kBwd, plan);
}

attnbench_status attnbench_forward(const attnbench_params* params, void* workspace, size_t workspace_bytes,
                                   void* stream) {
  return kernels::enqueue(params, Pass::kFwd, workspace, workspace_bytes, stream);
}

attnbench_status attnbench_backward(const attnbench_params* params, void* workspace, size_t workspace_bytes,
                                    void* stream) {
  return kernels::enqueue(params, Pass::kBwd, workspace, workspace_bytes, stream);
}

const char* attnbench_last_error() {
  return kernels::last_error.c_str();
}

const char* attnbench_variant_name(size_t index) {
  const std::vector<std::string>& names = kernels::variant_names();
  return index < names.size() ? names[index].c_str() : nullptr;
}
