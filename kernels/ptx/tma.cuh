// The tensor memory accelerator: asynchronous copies between global and shared memory.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace attnbench::kernels::ptx {

// The corner of a box, innermost first.
struct Corner {
  int column;
  int head;
  int token;
  int batch;
};

// An L2 policy: data that is used once should leave before data that other CTAs will want. PTX's
// evict_normal is not the default: it demotes a line, which made some cases 40% slower.
__device__ __forceinline__ uint64_t cache_policy(bool used_once) {
  uint64_t first;
  uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;" : "=l"(normal));
  return used_once ? first : normal;
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Changes a map in global memory. Its writer then calls release_maps, and each user acquire_map.
__device__ __forceinline__ void replace_tokens(CUtensorMap& map, const void* first, int tokens) {
  const size_t address = __cvta_generic_to_global(&map);
  asm volatile("tensormap.replace.tile.global_address.global.b1024.b64 [%0], %1;" ::"l"(address), "l"(first)
               : "memory");
  asm volatile("tensormap.replace.tile.global_dim.global.b1024.b32 [%0], 2, %1;" ::"l"(address), "r"(tokens)
               : "memory");
}

__device__ __forceinline__ void release_maps() {
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}

__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, Corner at, uint32_t barrier,
                                         uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.batch), "r"(barrier), "l"(policy)
      : "memory");
}

// To the same place in both CTAs of a cluster of two, and completes the barrier of each.
__device__ __forceinline__ void load_box_to_pair(uint32_t to, const CUtensorMap& map, Corner at,
                                                 uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(to),
      "l"(&map), "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.batch), "r"(barrier), "h"(uint16_t{3}),
      "l"(policy)
      : "memory");
}

// Brings 128 bytes into L2, without a map.
__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same for any multiple of 16 bytes.
__device__ __forceinline__ void prefetch_bytes(const void* address, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
}

// Brings a box into L2.
__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, Corner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.batch)
               : "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, Corner at, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.batch), "r"(from)
      : "memory");
}

__device__ __forceinline__ void load_bytes(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

__device__ __forceinline__ void commit_stores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until this thread's stores have read their source.
__device__ __forceinline__ void wait_stores_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// The fence drops a stale copy from TMA's cache. Waiting on an empty group keeps later loads behind that.
__device__ __forceinline__ void acquire_map(const CUtensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
  commit_stores();
  wait_stores_read();
}

}  // namespace attnbench::kernels::ptx
