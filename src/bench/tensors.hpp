// The table of a case's tensors, and their memory, which all of the case's implementations share.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "bench/buffer.hpp"
#include "bench/inputs.hpp"
#include "layer/layer.hpp"
#include "problem/problem.hpp"
#include "spec/case.hpp"

namespace attnbench {

enum class Role {
  kInput,    // drawn anew for each set of inputs
  kPattern,  // sequence offsets, a page table or a mask, which are the case's own
  kOutput,   // poisoned before each checked launch
};

struct TensorEntry {
  std::string_view name;
  Role role;
  size_t bytes;       // with the gaps between tokens
  TensorView view{};  // its dtype and shape; none for a pattern
  // Points the problem at its memory. Empty in a layer, whose tensors hold the attention's as slices.
  std::function<void(Problem&, std::byte*)> attach{};
  std::function<Distribution(const InputRecipe&)> distribution{};  // of an input
  std::function<void(Device&, std::byte*)> upload{};               // of a pattern
};

// The case with its tensors' extents and strides, but no memory.
Problem lay_out(const Case& c, int64_t k_stride_mult = 1);

// A tensor's scales: a row for each sequence, or one for all, with a channel for each KV head.
TensorView scale_view(const Problem& problem, const attnbench_scale& scale);

// Q, K, V, dO, the sinks and the scales, or O, dQ, dK, dV and the sinks' gradient, as far as the problem has
// them. Under `mla` V is no tensor of its own. The views are the problem's.
std::vector<TensorEntry> attention_tensors(const Problem& problem, Role role);

// Everything that a resolved case allocates. O is the first output.
std::vector<TensorEntry> tensor_table(const Case& c, int64_t k_stride_mult = 1);

struct TensorBytes {
  size_t inputs = 0;  // with the patterns
  size_t outputs = 0;
};

TensorBytes bytes_of(const std::vector<TensorEntry>& table);

// Draws each input from its distribution, and sets the scales to 1. Only enqueues.
void draw_inputs(Device& device, const Problem& problem, const InputRecipe& recipe, uint64_t seed);

struct Tensor : TensorEntry {
  GuardedBuffer buffer;
};

class CaseTensors {
 public:
  // The patterns are filled at once. `seed` is that of the dropout.
  CaseTensors(Device& device, const Case& c, uint64_t seed = 0, int64_t k_stride_mult = 1);

  const Problem& problem() const { return problem_; }
  const TensorBytes& bytes() const { return bytes_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  // Null unless the scope is a layer. Then the inputs and outputs are the layer's.
  const Layer* layer() const { return layer_ ? &*layer_ : nullptr; }

  // Only enqueues.
  void draw(const InputRecipe& recipe, uint64_t seed) const;

  // The name of a pattern that an implementation has written to; empty if there is none.
  std::string_view overwritten_pattern() const;
  void fill_patterns();

  // One digest a tensor, of its bytes, gaps and guards. The two halves let one be taken in mid-stream.
  void enqueue_digests(const std::vector<Tensor>& tensors) const;
  std::vector<uint64_t> read_digests(const std::vector<Tensor>& tensors) const;
  std::vector<uint64_t> digests(const std::vector<Tensor>& tensors) const;

 private:
  CaseTensors(Device& device, const Case& c, const Problem& layout, std::vector<TensorEntry> table);

  std::vector<Tensor>& with_role(Role role);

  Problem problem_;
  TensorBytes bytes_;
  Buffer digests_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> patterns_;
  std::vector<Tensor> outputs_;
  std::vector<uint64_t> pattern_digests_;
  std::optional<Layer> layer_;
};

}  // namespace attnbench
