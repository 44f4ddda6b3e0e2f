#include "sm90/tile_counter.hpp"

#include <map>
#include <mutex>
#include <optional>

#include "api/card.hpp"

namespace attnbench::kernels::sm90 {
namespace {

constexpr size_t kCounters = 1024;
__device__ unsigned counters[kCounters];

std::optional<size_t> counter_of(cudaStream_t stream) {
  static std::mutex mutex;
  static std::map<unsigned long long, size_t> assigned;
  unsigned long long id = 0;
  check_cuda(cudaStreamGetId(stream, &id), "identifying the stream");
  const std::lock_guard lock(mutex);
  if (assigned.size() == kCounters && !assigned.contains(id)) return std::nullopt;
  return assigned.try_emplace(id, assigned.size()).first->second;
}

}  // namespace

unsigned* zeroed_tile_counter(unsigned* spare, cudaStream_t stream) {
  cudaStreamCaptureStatus capture{};
  check_cuda(cudaStreamIsCapturing(stream, &capture), "querying the stream");
  const std::optional<size_t> index =
      capture == cudaStreamCaptureStatusNone ? counter_of(stream) : std::nullopt;
  if (!index) {
    check_cuda(cudaMemsetAsync(spare, 0, sizeof(unsigned), stream), "clearing the tile counter");
    return spare;
  }
  void* first = nullptr;
  check_cuda(cudaGetSymbolAddress(&first, counters), "finding the tile counters");
  return static_cast<unsigned*>(first) + *index;
}

}  // namespace attnbench::kernels::sm90
