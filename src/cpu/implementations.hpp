// Attention on one CPU thread, with float arithmetic on tensors of any dtype.
#pragma once

#include <memory>

#include "bench/implementation.hpp"

namespace attnbench::cpu {

// `naive`: stores the scores of all heads, in the case's dtype.
std::unique_ptr<Implementation> make_materialised();

// `fused`: online softmax over tiles of keys, in memory linear in seq.
std::unique_ptr<Implementation> make_tiled();

}  // namespace attnbench::cpu
