// cuDNN's fused attention behind the plug-in ABI.
#include "attnbench/plugin.h"

#include <algorithm>
#include <cstdio>

#include "harness/naive.hpp"
#include "plugins/cudnn/sdpa_graph.hpp"
#include "problem/abi.hpp"

namespace attnbench::cudnn {
namespace {

struct Graphs {
  std::unique_ptr<SdpaGraph> forward;
  std::unique_ptr<SdpaGraph> backward;
};

Graphs& graphs_of(const attnbench_call& call) {
  return *static_cast<Graphs*>(call.state);
}

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw std::runtime_error(std::string(action) + ": " + cudnnGetErrorString(status));
}

// One handle serves every case. It is never destroyed, because CUDA may be gone before static destructors
// run.
cudnnHandle_t handle_on(void* stream) {
  static cudnnHandle_t handle = nullptr;
  if (handle == nullptr) check(cudnnCreate(&handle), "cannot start");
  check(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)), "cannot set the stream");
  return handle;
}

std::string variant_of(const Graphs& graphs, int32_t pass) {
  if (pass == ATTNBENCH_FWD_BWD) return graphs.forward->engine_name() + "+" + graphs.backward->engine_name();
  return (pass == ATTNBENCH_BWD ? graphs.backward : graphs.forward)->engine_name();
}

void plan(attnbench_call& call) {
  const Problem problem = from_abi(*call.problem);
  // PyTorch keeps this case from cuDNN too.
  if (problem.seq_kv == 1 || problem.longest_kv_sequence == 1) throw Declined("needs more than one key");
  const bool in_fp8 = problem.dtype == Dtype::kE4m3;
  if (in_fp8 && has_backward(problem)) throw Declined("runs only the forward pass in e4m3");
  call.writes_in_place = in_fp8 ? 0 : 1;
  if (in_fp8) call.saved_bytes = static_cast<size_t>(problem.batch * problem.o.tensor.batch_stride);
  cudnnHandle_t handle = handle_on(call.stream);
  auto graphs = std::make_unique<Graphs>();
  graphs->forward = build_forward(handle, problem);
  call.scratch_bytes = graphs->forward->workspace_bytes();
  if (has_backward(problem)) {
    graphs->backward = build_backward(handle, problem);
    call.scratch_bytes = std::max(call.scratch_bytes, graphs->backward->workspace_bytes());
    const int64_t padded_seq = std::max(problem.seq, problem.sequences * problem.longest_sequence);
    call.saved_bytes = static_cast<size_t>(problem.batch * problem.heads * padded_seq) * sizeof(float);
  }
  call.state = graphs.release();
}

void prepare(attnbench_call& call) {
  const Graphs& graphs = graphs_of(call);
  graphs.forward->tune(call.saved, call.scratch);  // which leaves O and the statistics for the backward pass
  if (graphs.backward) graphs.backward->tune(call.saved, call.scratch);
  const std::string suffix = call.writes_in_place != 0 ? "" : "-e4m3-output";
  (variant_of(graphs, call.problem->pass) + suffix).copy(call.variant, sizeof(call.variant) - 1);
}

void forward(attnbench_call& call) {
  graphs_of(call).forward->enqueue(call.saved, call.scratch);
}

void backward(attnbench_call& call) {
  graphs_of(call).backward->enqueue(call.saved, call.scratch);
}

// Before Blackwell, cuDNN's FP8 kernel writes O only in e4m3. Widening it is no part of its time.
void collect(attnbench_call& call) {
  const Problem problem = from_abi(*call.problem);
  StoredRows written{.view = problem.o, .scales = {.data = problem.v_scale.data}};
  written.view.dtype = Dtype::kE4m3;
  written.view.tensor.data = call.saved;
  const cudaError_t status =
      kernels::gather_sequences(written, problem.o, static_cast<cudaStream_t>(call.stream));
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void release(attnbench_call& call) {
  const std::unique_ptr<Graphs> graphs(static_cast<Graphs*>(call.state));
  call.state = nullptr;
}

// No exception may cross the C ABI.
template <void (*kBody)(attnbench_call&)>
attnbench_status guarded(attnbench_call* call) {
  try {
    kBody(*call);
    return ATTNBENCH_OK;
  } catch (const std::exception& error) {
    std::snprintf(call->message, sizeof(call->message), "cuDNN: %s", error.what());
    return dynamic_cast<const Declined*>(&error) != nullptr ? ATTNBENCH_UNSUPPORTED : ATTNBENCH_ERROR;
  }
}

std::string loaded_version() {
  const size_t version = cudnnGetVersion();
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

}  // namespace
}  // namespace attnbench::cudnn

const attnbench_plugin* attnbench_get_plugin() {
  namespace cudnn = attnbench::cudnn;
  static const std::string version = cudnn::loaded_version();
  static const attnbench_plugin plugin = {
      .struct_bytes = sizeof(attnbench_plugin),
      .abi_version = ATTNBENCH_PLUGIN_ABI_VERSION,
      .features = ATTNBENCH_FEATURE_CUDA | ATTNBENCH_FEATURE_F16 | ATTNBENCH_FEATURE_BF16 |
                  ATTNBENCH_FEATURE_CAUSAL | ATTNBENCH_FEATURE_WINDOW | ATTNBENCH_FEATURE_UNEQUAL_LENGTHS |
                  ATTNBENCH_FEATURE_TOP_LEFT | ATTNBENCH_FEATURE_GROUPED_HEADS | ATTNBENCH_FEATURE_STRIDES |
                  ATTNBENCH_FEATURE_DETERMINISTIC | ATTNBENCH_FEATURE_LENGTHS |
                  ATTNBENCH_FEATURE_OWN_DROPOUT | ATTNBENCH_FEATURE_SCALE | ATTNBENCH_FEATURE_V_HEAD_DIM |
                  ATTNBENCH_FEATURE_SOFTCAP | ATTNBENCH_FEATURE_SINKS | ATTNBENCH_FEATURE_KV_LENGTHS |
                  ATTNBENCH_FEATURE_PAGES | ATTNBENCH_FEATURE_MLA | ATTNBENCH_FEATURE_E4M3 |
                  ATTNBENCH_FEATURE_SCALAR_SCALES,
      .name = "cudnn",
      .version = version.c_str(),
      .plan = cudnn::guarded<cudnn::plan>,
      .prepare = cudnn::guarded<cudnn::prepare>,
      .forward = cudnn::guarded<cudnn::forward>,
      .backward = cudnn::guarded<cudnn::backward>,
      .collect = cudnn::guarded<cudnn::collect>,
      .release = cudnn::guarded<cudnn::release>,
      .deliver = cudnn::guarded<cudnn::collect>};
  return &plugin;
}
