// One set of input values for a case, with the reference's answer to it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/compare.hpp"
#include "bench/inputs.hpp"
#include "bench/measurement.hpp"
#include "bench/reference.hpp"
#include "bench/tensors.hpp"

namespace attnbench {

class InputSet {
 public:
  // Sets of one case with different `number`s have different values and sampled rows.
  InputSet(const Session& session, const Case& c, const CaseTensors& tensors, InputRecipe recipe,
           uint64_t number);

  // Puts the values into the input tensors. The first call also computes the reference, except in
  // a layer: there dO depends on the implementation, so each judgement has a reference of its own.
  void load();
  // Enqueues the same values again. Not for edge-dominated ones.
  void redraw() const { draw(number_); }
  // Enqueues the values that this recipe gives the set of that number.
  void draw(uint64_t number) const;

  // Holds the measurement's results against the reference and returns the largest relative error. Throws
  // WrongResult, or UnsupportedError if the implementation stores scores that its dtype cannot hold.
  double judge(const Measurement& measurement) const;

  // The relative error of O against attention on the inputs before they were rounded to e4m3. Only a timed
  // case's first set has it, and only if there was room for those inputs.
  std::optional<double> unquantised_error() const;

  std::string_view name() const { return source_.recipe().name; }
  bool has_varied_scales() const { return source_.recipe().varied_scales; }

 private:
  struct ExpectedSample : ExpectedRows {
    double model_error = 0;  // on large scores, the relative error of the model of flash attention
  };
  // The reference's rows of one result. The first sample is judged as a whole too, the others only row by
  // row.
  using Expected = std::vector<ExpectedSample>;

  std::vector<Expected> compute_rows(const Rounding& rounding) const;
  std::vector<Expected> compute_reference() const;
  std::optional<ExpectedRows> compute_unquantised() const;
  // Appends a line to `failures` for each result that is off, and returns the largest relative error.
  double compare_results(const Measurement& measurement, std::string& failures) const;
  void require_inputs_intact() const;
  void require_layer_repeats() const;

  const Session& session_;
  const Case& case_;
  const CaseTensors& tensors_;
  InputRecipe recipe_;  // as it was asked for
  InputSource source_;
  Reference reference_;
  uint64_t number_;
  uint64_t seed_;
  std::vector<std::vector<RowId>> query_samples_;
  std::vector<std::vector<KeySample>> key_samples_;
  std::vector<uint64_t> input_digests_;
  std::vector<Expected> expected_;  // for O, and for dQ, dK and dV
  std::vector<double> expected_d_sinks_;
  std::optional<ExpectedRows> unquantised_;
};

}  // namespace attnbench
