#include "bench/padding.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "bench/buffer.hpp"

namespace attnbench {
namespace {

using Slot = TensorView Problem::*;
using Slots = std::vector<Slot>;

// The tensors that are copied.
struct Copies {
  Slots inputs = {&Problem::k};
  Slots output;
  Slots output_gradient;
  Slots gradients;

  explicit Copies(const Problem& problem) {
    if (!problem.mla) inputs.push_back(&Problem::v);
    if (is_packed(problem) || problem.dtype == Dtype::kE4m3) inputs.push_back(&Problem::q);
    if (is_packed(problem)) output = {&Problem::o};
    if (!has_backward(problem)) return;
    output_gradient = {&Problem::d_o};
    gradients = {&Problem::d_q, &Problem::d_k, &Problem::d_v};
  }
};

bool is_by_key(Slot slot) {
  return slot == &Problem::k || slot == &Problem::v || slot == &Problem::d_k || slot == &Problem::d_v;
}

// Head by head, which one GEMM stride describes. The layout is free, since the tensors are copied anyway.
Problem padded_layout(const Problem& packed, const Copies& copies) {
  Problem padded = packed;
  if (is_packed(packed)) {
    padded.batch = packed.batch * packed.sequences;
    padded.seq = packed.longest_sequence;
    padded.seq_kv = packed.longest_kv_sequence;
    padded.layout = Layout::kBhsd;
  }
  padded.dtype = info_of(packed.dtype).output;
  padded.quantised_kv = false;
  padded.q_scale = padded.k_scale = padded.v_scale = {};
  padded.page_size = 0;
  padded.page_table = {};
  for (const Slots& slots : {copies.inputs, copies.output, copies.output_gradient, copies.gradients}) {
    for (const Slot slot : slots) {
      TensorView& view = padded.*slot;
      view.dtype = padded.dtype;
      view.batch = padded.batch;
      view.tokens = is_by_key(slot) ? padded.seq_kv : padded.seq;
      const int64_t head_stride = view.tokens * view.head_dim;
      view.tensor = {nullptr, view.heads * head_stride, head_stride, view.head_dim};
    }
  }
  share_keys(padded);
  return padded;
}

class PaddedOperator final : public Operator {
 public:
  PaddedOperator(const Problem& packed, Padding padding, const MakeOperator& bind)
      : packed_(packed),
        copies_(packed),
        padded_(padded_layout(packed, copies_)),
        padding_(std::move(padding)),
        inner_(bind(padded_)) {
    // The copies lie behind the inner operator's memory. O and the gradients are never held at the same time.
    needs_ = inner_->needs();
    size_t& input_end = has_backward(packed) ? needs_.saved_bytes : needs_.scratch_bytes;
    input_end =
        place(copies_.inputs, input_end, has_backward(packed) ? &Workspace::saved : &Workspace::scratch);
    const size_t start = needs_.scratch_bytes;
    needs_.scratch_bytes = place(copies_.output, start, &Workspace::scratch);
    if (!has_backward(packed)) return;
    needs_.scratch_bytes = place(
        copies_.gradients, place(copies_.output_gradient, start, &Workspace::scratch), &Workspace::scratch);
  }

  MemoryNeeds needs() const override { return needs_; }

  void prepare(const Workspace& workspace) override {
    for (const Place& place : places_) {
      (padded_.*place.slot).tensor.data = static_cast<std::byte*>(workspace.*place.region) + place.offset;
    }
    share_keys(padded_);
    inner_->prepare(workspace);
  }

  void forward() override {
    gather(copies_.inputs);
    inner_->forward();
    unpad(copies_.output);
  }

  void backward() override {
    gather(copies_.output_gradient);
    inner_->backward();
    unpad(copies_.gradients);
  }

  size_t own_bytes() const override { return inner_->own_bytes(); }
  std::string variant() const override {
    return inner_->variant() + (is_paged(packed_) ? "-gathered" : "") +
           (is_packed(packed_) ? "-padded" : "") + (is_quantised(packed_) ? "-dequantised" : "");
  }

  // Under fwd+bwd, the copies of O and dO fall among the inner stages, so that pass is one piece.
  std::vector<Stage> stages() override {
    if (packed_.pass == Pass::kFwdBwd) return {};
    const bool backward = has_backward(packed_);
    std::vector<Stage> stages = inner_->stages();
    stages.insert(stages.begin(), {is_packed(packed_) ? "pad" : "gather", [this, backward] {
                                     gather(backward ? copies_.output_gradient : copies_.inputs);
                                   }});
    if (is_packed(packed_))
      stages.push_back({"unpad", [this, backward] { unpad(backward ? copies_.gradients : copies_.output); }});
    return stages;
  }

 private:
  struct Place {
    Slot slot;
    void* Workspace::*region;
    size_t offset;
  };

  // Returns where the last one ends.
  size_t place(const Slots& slots, size_t offset, void* Workspace::*region) {
    for (const Slot slot : slots) {
      const TensorView& view = padded_.*slot;
      places_.push_back({slot, region, aligned(offset)});
      offset =
          aligned(offset) + static_cast<size_t>(row_count(view) * view.head_dim) * element_bytes(view.dtype);
    }
    return offset;
  }

  void gather(const Slots& slots) const {
    for (const Slot slot : slots) padding_.gather(stored_rows(packed_, slot), padded_.*slot);
  }

  void unpad(const Slots& slots) const {
    for (const Slot slot : slots) {
      const bool has_own_starts = is_by_key(slot) && packed_.kv_sequence_starts != nullptr;
      padding_.unpad(packed_.*slot, padded_.*slot,
                     has_own_starts ? packed_.kv_sequence_starts : packed_.sequence_starts);
    }
  }

  const Problem& packed_;
  Copies copies_;
  Problem padded_;
  Padding padding_;
  std::unique_ptr<Operator> inner_;
  MemoryNeeds needs_;
  std::vector<Place> places_;
};

}  // namespace

std::unique_ptr<Operator> bind_padded(const Problem& problem, Padding padding, const MakeOperator& bind) {
  if (!is_packed(problem) && !is_paged(problem) && !is_quantised(problem)) return bind(problem);
  return std::make_unique<PaddedOperator>(problem, std::move(padding), bind);
}

}  // namespace attnbench
