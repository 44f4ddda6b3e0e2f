// Keys outside kv_starts and kv_lengths may hold anything, and a weight of 0 would not cure a NaN. So a small
// kernel gives each batch entry tensor maps that span only its own keys, and TMA fills the rest with zeros.
#pragma once

#include <cuda.h>

#include "attnbench/types.h"
#include "geometry/segments.hpp"

namespace attnbench::kernels::sm90 {

enum KeyTensor : int { kK, kV };

struct alignas(128) BoundedKeys {
  CUtensorMap map[2];  // by KeyTensor
  int first;           // the key that is their token 0
};

struct BoundKeysParams {
  CUtensorMap whole[2];
  attnbench_tensor tensor[2];
  KeyBounds bounds;
  int keys;
  BoundedKeys* entries;
};

// It takes a CTA for each batch entry, and a thread for each KeyTensor.
const void* bound_keys_entry();

}  // namespace attnbench::kernels::sm90
