// Causal attention with Q = K = 0, so that each query gets the mean of the values it sees: 1, 1.5, 2, 2.5.
#include <attnbench/attention.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace {

constexpr int kSeq = 4;
constexpr int kHeadDim = 64;

using Buffer = std::unique_ptr<float[], decltype(&cudaFree)>;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void check(attnbench_status status) {
  if (status != ATTNBENCH_OK) throw std::runtime_error(attnbench_last_error());
}

// Managed memory, so that the host can read and write it in place.
Buffer allocate(size_t bytes) {
  float* data = nullptr;
  if (bytes > 0) check(cudaMallocManaged(&data, bytes));
  return {data, cudaFree};
}

// One batch and one head, so only the token stride matters.
attnbench_tensor tensor(const Buffer& buffer) {
  return {buffer.get(), 0, 0, kHeadDim};
}

void run() {
  constexpr size_t kBytes = sizeof(float) * kSeq * kHeadDim;
  const Buffer zeros = allocate(kBytes), values = allocate(kBytes), output = allocate(kBytes);
  std::fill_n(zeros.get(), kSeq * kHeadDim, 0.0f);
  for (int key = 0; key < kSeq; ++key) std::fill_n(&values[key * kHeadDim], kHeadDim, key + 1.0f);

  attnbench_params params{sizeof(params)};
  params.batch = params.heads = params.kv_heads = 1;
  params.seq = params.seq_kv = kSeq;
  params.head_dim = kHeadDim;
  params.dtype = ATTNBENCH_F32;
  params.causal = 1;
  params.q = params.k = tensor(zeros);
  params.v = tensor(values);
  params.o = tensor(output);

  attnbench_plan plan{sizeof(plan)};
  check(attnbench_plan_forward(&params, &plan));
  const Buffer workspace = allocate(plan.workspace_bytes);
  check(attnbench_forward(&params, workspace.get(), plan.workspace_bytes, /*stream=*/nullptr));
  check(cudaDeviceSynchronize());

  for (int query = 0; query < kSeq; ++query) std::printf("%.4g\n", output[query * kHeadDim]);
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
