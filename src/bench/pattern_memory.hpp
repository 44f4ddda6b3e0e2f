// A case's sequence offsets and masks on the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "bench/buffer.hpp"
#include "bench/problem.hpp"
#include "spec/case.hpp"

namespace attnbench {

// What a resolved case's offsets and masks take. They count as inputs.
size_t pattern_bytes(const Case& spec);

class PatternMemory {
 public:
  // `spec` must be resolved, and outlive this.
  PatternMemory(Device& device, const Case& spec, uint64_t seed);

  // `layout` with its pattern filled in.
  Problem applied_to(Problem layout) const;

  // False if an implementation has written to it.
  bool intact() const;
  void restore();

 private:
  std::vector<uint64_t> digests() const;

  Device& device_;
  const Case& spec_;
  uint64_t seed_;
  Buffer sequence_starts_;
  Buffer block_mask_;
  Buffer mask_;
  Buffer digest_;
  std::vector<uint64_t> right_digests_;
};

}  // namespace attnbench
