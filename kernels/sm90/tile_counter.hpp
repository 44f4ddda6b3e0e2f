#pragma once

#include <cuda_runtime_api.h>

namespace attnbench::kernels::sm90 {

// A counter that reads zero when the stream's next kernel starts. That kernel must leave it at zero.
//
// Clearing one would put a memset in front of every launch. Instead each stream has its own, which its
// kernels use in turn. A graph can be replayed on any stream, so under capture, and once the counters run
// out, this clears and returns `spare`.
unsigned* zeroed_tile_counter(unsigned* spare, cudaStream_t stream);

}  // namespace attnbench::kernels::sm90
