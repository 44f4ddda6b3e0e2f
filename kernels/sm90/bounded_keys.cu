#include "sm90/bounded_keys.hpp"

#include "ptx/tma.cuh"

namespace attnbench::kernels::sm90 {
namespace {

__global__ void bound_keys_kernel(const __grid_constant__ BoundKeysParams params) {
  const Range keys = params.bounds.of_entry(blockIdx.x, params.keys);
  const attnbench_tensor& tensor = params.tensor[threadIdx.x];
  BoundedKeys& entry = params.entries[blockIdx.x];
  CUtensorMap& map = entry.map[threadIdx.x];
  map = params.whole[threadIdx.x];
  // A map cannot be empty. Instead every token then lies before its first.
  if (threadIdx.x == 0) entry.first = keys.empty() ? 2 * kMaxLength : keys.begin;
  if (!keys.empty()) {
    ptx::replace_tokens(map, static_cast<uint16_t*>(tensor.data) + keys.begin * tensor.token_stride,
                        keys.size());
  }
  ptx::release_maps();
}

}  // namespace

const void* bound_keys_entry() {
  return reinterpret_cast<const void*>(bound_keys_kernel);
}

}  // namespace attnbench::kernels::sm90
