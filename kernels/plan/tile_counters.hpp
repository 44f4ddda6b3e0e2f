// The counters by which the CTAs of a persistent kernel draw their tiles.
#pragma once

#include <cuda_runtime_api.h>

#include "plan/plan.hpp"

namespace attnbench::kernels {

inline constexpr int kTileCounters = 2;

// Clearing them would put a memset in front of every launch. Instead each stream has its own, which its
// kernels use in turn. A graph can be replayed on any stream, so under capture, and once the streams' run
// out, spare ones in the workspace are cleared.
class TileCounters {
 public:
  explicit TileCounters(WorkspaceLayout& layout) : spare_(layout.add<unsigned>(kTileCounters)) {}

  // They read zero when the stream's next kernel starts. That kernel must leave them at zero.
  unsigned* zeroed(std::byte* workspace, cudaStream_t stream) const;

 private:
  size_t spare_;
};

}  // namespace attnbench::kernels
