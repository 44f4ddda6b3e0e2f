// The values that Q, K, V, dO, the sinks and the scales are given.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "bench/buffer.hpp"
#include "spec/case.hpp"
#include "spec/pages.hpp"

namespace attnbench {

// What is added to the scaled scores, through the last channels of Q and K. A key's position counts from the
// start of its sequence.
struct ScoreShift {
  enum class Keys { kAll, kFirst, kByPosition };

  double amount = 0;
  Keys keys = Keys::kAll;
};

// Sinks that no score of a recipe leaves any weight to.
inline constexpr Distribution kIdleSinks = {.mean = -20000, .deviation = 0};

// Its values are real ones, which a tensor in e4m3 stores over its scale. Under `mla`, `v` is not used.
struct InputRecipe {
  std::string_view name = "normal";
  Distribution q{};
  Distribution k{};
  Distribution v{};
  Distribution d_o{};
  Distribution sinks{};  // around the logit that weighs as much as an average query's keys at a score of 0
  ScoreShift shift{};
  bool recorded = false;      // Q, K and V come from the case's file
  bool numbered_v = false;    // V[j, :] = j + 1
  int64_t marked_period = 0;  // V[j, c] = marked_value(), where j % period == c, and else 0
  float largest_mark = 1024;
  bool varied_scales = false;        // each sequence and KV head has its own, which changes its real values
  bool edge_dominated = false;       // see amplify_edge_keys
  bool large_scores = false;         // rounding errors grow with the scores, so the limits follow the model
  double least_limit = 0;            // on any error
  std::vector<double> expected_o{};  // if known in advance: the value of each query's whole row

  // Keeps the mean of a channel of V out of f16's subnormal range.
  float marked_value() const;
};

// What the `inputs` axis asks for.
InputRecipe recipe_of(const Case& c);

// Further inputs, for the faults that the case's own could hide.
std::vector<InputRecipe> revealing_recipes(const Case& c);

// Edge-dominated inputs. amplify_edge_keys completes them.
InputRecipe edge_recipe(const Case& c);

// The case without e4m3: what its user has before quantising.
Case unquantised(Case c);

// A recipe, with what it needs on the device.
class InputSource {
 public:
  // Under another scale than the default, Q and K are drawn so that the scores stay the recipe's, as a
  // model's weights would make them. The usual limits then hold, and a kernel that ignores the scale is
  // wrong.
  //
  // The case must outlive this. Unless `quantises`, it fills the tensors of unquantised(c) with the same
  // values.
  InputSource(Device& device, const Case& c, InputRecipe recipe, bool quantises = true);

  const InputRecipe& recipe() const { return recipe_; }

  // Only enqueues. A file's channels are rotated by `rotation`, which gives other values and the same scores.
  void fill(const Problem& problem, uint64_t seed, int64_t rotation = 0) const;

  // Scales up V at the first and last key that each of `queries` sees, and at the hidden keys next to them,
  // until one such key outweighs all the ordinary ones. Raising the scores would do that too, but rounding
  // errors grow with the scores, and then the usual limits would not apply.
  void amplify_edge_keys(const Problem& problem, std::span<const RowId> queries) const;

 private:
  // Values that replace some channels of a tensor, repeated over all of it.
  struct Overlay {
    std::function<TensorView(const Problem&)> target;
    int64_t first_channel;
    TensorView source;
    Buffer values;
    Buffer head_map;
  };

  struct Extents {
    int64_t batch = 1;
    int64_t heads = 1;
    int64_t tokens = 1;
    int64_t channels = 1;
  };

  float scale_of(TensorView Problem::*tensor) const;
  // The values are real ones, and keys are numbered as if there were no pages.
  void add(TensorView Problem::*target, int64_t first_channel, Extents extents, std::vector<float> values,
           std::span<const int32_t> head_map = {});
  void add_stored(std::function<TensorView(const Problem&)> target, int64_t first_channel,
                  const Extents& extents, std::span<const float> values,
                  std::span<const int32_t> head_map = {});
  std::vector<float> in_pages(const Extents& extents, std::span<const float> values) const;
  void add_scales(const Case& c);
  void add_shift(const Case& c);
  void add_sinks(const Case& c);
  void add_recording(const Case& c);

  Device& device_;
  const Case& case_;
  InputRecipe recipe_;
  bool quantises_;
  std::optional<PagePool> pages_;
  std::optional<Buffer> used_slots_;  // of each page
  std::vector<Overlay> overlays_;
};

}  // namespace attnbench
