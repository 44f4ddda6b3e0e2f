// The fused kernel, made really slower: a second kernel keeps the stream busy for 5% of the first one's time.
// Redoing 5% of the rows would cost a whole wave of tiles, and so give the gate a much easier target.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "attnbench/attention.h"
#include "attnbench/plugin.h"
#include "cuda/timer.hpp"
#include "results/statistics.hpp"

namespace attnbench {
namespace {

constexpr double kSlowdown = 0.05;
constexpr int kCalibrationRounds = 15;

struct Delay {
  cuda::DeviceMemory flags = cuda::allocate_device(sizeof(kernels::GateFlags));  // of a gate that never opens
  double ms = 0;
};

attnbench_params forward_params(const attnbench_problem& problem) {
  return {.struct_bytes = sizeof(attnbench_params),
          .batch = problem.batch,
          .heads = problem.heads,
          .kv_heads = problem.kv_heads,
          .seq = problem.seq,
          .seq_kv = problem.seq_kv,
          .head_dim = problem.head_dim,
          .dtype = problem.dtype,
          .causal = problem.causal,
          .q = problem.q,
          .k = problem.k,
          .v = problem.v,
          .o = problem.o};
}

attnbench_status with_message(attnbench_call* call, attnbench_status status, const char* message) {
  if (status != ATTNBENCH_OK) std::snprintf(call->message, sizeof(call->message), "%s", message);
  return status;
}

attnbench_status launch_plain(attnbench_call* call) {
  const attnbench_params params = forward_params(*call->problem);
  const attnbench_status status =
      attnbench_forward(&params, call->scratch, call->scratch_bytes, call->stream);
  return with_message(call, status, attnbench_last_error());
}

attnbench_status forward(attnbench_call* call) {
  if (const attnbench_status status = launch_plain(call); status != ATTNBENCH_OK) return status;
  const Delay& delay = *static_cast<Delay*>(call->state);
  const cudaError_t status =
      kernels::hold_stream(static_cast<kernels::GateFlags*>(delay.flags.get()), 1,
                           static_cast<uint64_t>(delay.ms * 1e6), static_cast<cudaStream_t>(call->stream));
  return with_message(call, status == cudaSuccess ? ATTNBENCH_OK : ATTNBENCH_ERROR,
                      cudaGetErrorString(status));
}

// The second launch has a cost of its own, which the delay leaves room for.
void calibrate(attnbench_call* call, Delay& delay) {
  auto* stream = static_cast<cudaStream_t>(call->stream);
  cuda::check(cudaMemsetAsync(delay.flags.get(), 0, sizeof(kernels::GateFlags), stream),
              "clearing the flags");
  cuda::Timer timer(stream);
  timer.time({.work = [&] { forward(call); }});
  std::vector<double> plain_ms;
  std::vector<double> launch_cost_ms;
  for (int round = 0; round < kCalibrationRounds; ++round) {
    plain_ms.push_back(timer.time({.work = [&] { launch_plain(call); }, .gated = true}).ms);
    launch_cost_ms.push_back(timer.time({.work = [&] { forward(call); }, .gated = true}).ms -
                             plain_ms.back());
  }
  delay.ms = std::max(0.0, kSlowdown * median(plain_ms) - median(launch_cost_ms));
}

attnbench_status plan(attnbench_call* call) {
  const attnbench_params params = forward_params(*call->problem);
  attnbench_plan needs{.struct_bytes = sizeof(attnbench_plan)};
  const attnbench_status status = attnbench_plan_forward(&params, &needs);
  call->scratch_bytes = needs.workspace_bytes;
  return with_message(call, status, attnbench_last_error());
}

attnbench_status prepare(attnbench_call* call) {
  try {
    auto* delay = new Delay;
    call->state = delay;
    calibrate(call, *delay);
    return ATTNBENCH_OK;
  } catch (const std::exception& error) {
    return with_message(call, ATTNBENCH_ERROR, error.what());
  }
}

attnbench_status release(attnbench_call* call) {
  delete static_cast<Delay*>(call->state);
  return ATTNBENCH_OK;
}

}  // namespace
}  // namespace attnbench

const attnbench_plugin* attnbench_get_plugin() {
  static const attnbench_plugin plugin = {.struct_bytes = sizeof(attnbench_plugin),
                                          .abi_version = ATTNBENCH_PLUGIN_ABI_VERSION,
                                          .features = ATTNBENCH_FEATURE_CUDA | ATTNBENCH_FEATURE_F16 |
                                                      ATTNBENCH_FEATURE_BF16 | ATTNBENCH_FEATURE_CAUSAL,
                                          .name = "slower",
                                          .plan = attnbench::plan,
                                          .prepare = attnbench::prepare,
                                          .forward = attnbench::forward,
                                          .release = attnbench::release};
  return &plugin;
}
