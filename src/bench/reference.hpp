// A device's fp64 reference for any case. It takes packed sequences that have keys, pages or scales of their
// own one by one, each as a dense problem.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bench/compare.hpp"
#include "bench/measurement.hpp"

namespace attnbench {

class Reference {
 public:
  Reference(const Session& session, const Case& c, const Problem& problem)
      : session_(session), case_(c), problem_(problem) {}

  QueryReference query_rows(std::span<const RowId> rows, const Rounding& rounding) const;
  // The sample's keys must rise.
  KeyReference key_rows(const KeySample& sample, const Rounding& rounding) const;
  // One for each query head.
  std::vector<double> sink_gradients() const;

 private:
  // Counts as progress.
  Device& device() const;

  const Session& session_;
  const Case& case_;
  const Problem& problem_;
};

}  // namespace attnbench
