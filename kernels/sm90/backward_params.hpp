// What the host and the Hopper backward kernels agree on.
#pragma once

#include <cuda.h>

#include "geometry/backward_work.hpp"
#include "sm90/bounded_keys.hpp"

namespace attnbench::kernels::sm90 {

enum class Gradients {
  kDq,        // keeps queries
  kDkDv,      // keeps keys
  kDkDvWide,  // keeps 64 keys, of a head too wide for one warpgroup: one makes dV and the other dK
  kAll,       // keeps keys, and adds its part of dQ to fp32 sums in memory, in no fixed order
};

// Whether a kernel that keeps queries can make their deltas, and from where it then takes O.
enum class Deltas { kRead, kFromMemory, kFromShared };

struct BackwardConfig {
  int head_dim;
  int value_dim = head_dim;
  Gradients gradients;
  Deltas deltas = Deltas::kRead;
  int warpgroups = 2;
  int block_width;
  int score_stages = 2;      // of the streamed tensor that makes the scores
  int dp_stages = 2;         // of the one that makes dP
  int resident_stages = 1;   // 2 loads the next tile's rows during this tile
  int ds_stages = 1;         // of dS, or under kDkDvWide of P, on its way to the other warpgroup
  int early_statistics = 0;  // a thread's scores whose queries' statistics are read early, two a register
  int held_channels = 0;     // of the resident rows, in registers
  unsigned features = 0;     // of a Pattern, and kSoftcap, which is then always on

  static constexpr unsigned kCompiledApart = kEveryFeature;

  [[nodiscard]] constexpr int row_groups() const {
    return gradients == Gradients::kDkDvWide ? 1 : warpgroups;
  }
};

struct TensorPair {
  CUtensorMap score;  // Q or K
  CUtensorMap dp;     // dO or V
};

struct BackwardParams {
  TensorPair resident;
  TensorPair streamed;
  CUtensorMap o;               // only if the kernel makes the deltas
  const BoundedKeys* bounded;  // may be null
  BackwardWork work;
  bool follows_prepare;  // otherwise it follows, and overlaps, a kernel that has already waited for it
};

}  // namespace attnbench::kernels::sm90
