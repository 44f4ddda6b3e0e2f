#include "plan/tile_counters.hpp"

#include <map>
#include <mutex>
#include <optional>

#include "plan/card.hpp"

namespace attnbench::kernels {
namespace {

constexpr size_t kStreams = 1024;
__device__ unsigned counters[kStreams][kTileCounters];

std::optional<size_t> index_of(cudaStream_t stream) {
  static std::mutex mutex;
  static std::map<unsigned long long, size_t> assigned;
  unsigned long long id = 0;
  check_cuda(cudaStreamGetId(stream, &id), "identifying the stream");
  const std::lock_guard lock(mutex);
  if (assigned.size() == kStreams && !assigned.contains(id)) return std::nullopt;
  return assigned.try_emplace(id, assigned.size()).first->second;
}

}  // namespace

unsigned* TileCounters::zeroed(std::byte* workspace, cudaStream_t stream) const {
  cudaStreamCaptureStatus capture{};
  check_cuda(cudaStreamIsCapturing(stream, &capture), "querying the stream");
  const std::optional<size_t> index =
      capture == cudaStreamCaptureStatusNone ? index_of(stream) : std::nullopt;
  if (!index) {
    unsigned* spare = at_offset<unsigned>(workspace, spare_);
    check_cuda(cudaMemsetAsync(spare, 0, sizeof(counters[0]), stream), "clearing the tile counters");
    return spare;
  }
  void* first = nullptr;
  check_cuda(cudaGetSymbolAddress(&first, counters), "finding the tile counters");
  return static_cast<unsigned*>(first) + *index * kTileCounters;
}

}  // namespace attnbench::kernels
