// The order of the keys in transposed V.
#pragma once

#include "geometry/basics.hpp"

namespace attnbench::kernels::fp8 {

// The accumulator of S holds keys 2t, 2t + 1, 2t + 8 and 2t + 9 of every 16 in lane t of four, where an 8-bit
// A operand has 4t to 4t + 3. Transposed V lists its keys to match, so that P needs no shuffle.
inline constexpr int kKeyGroup = 16;

ATTNBENCH_HOST_DEVICE int key_at(int position) {
  return position / kKeyGroup * kKeyGroup + position % kKeyGroup / 4 * 2 + position % 2 +
         position / 2 % 2 * 8;
}

}  // namespace attnbench::kernels::fp8
