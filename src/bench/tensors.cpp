#include "bench/tensors.hpp"

#include <array>
#include <cmath>

#include "bench/pattern_memory.hpp"

namespace attnbench {
namespace {

struct Slot {
  std::string_view name;
  TensorView Problem::*view;
};

using Slots = std::array<Slot, 4>;

constexpr size_t kMostTensors = static_cast<size_t>(LayerSlot::kCount);

constexpr Slots kInputs = {
    {{"Q", &Problem::q}, {"K", &Problem::k}, {"V", &Problem::v}, {"dO", &Problem::d_o}}};
constexpr Slots kOutputs = {
    {{"O", &Problem::o}, {"dQ", &Problem::d_q}, {"dK", &Problem::d_k}, {"dV", &Problem::d_v}}};

TensorView view_of(const Problem& problem, int64_t heads, int64_t tokens, int64_t stride_mult) {
  const bool heads_inside = problem.layout == ATTNBENCH_BSHD;
  const int64_t row = problem.head_dim * stride_mult;
  const attnbench_tensor tensor = {.data = nullptr,
                                   .batch_stride = heads * tokens * row,
                                   .head_stride = heads_inside ? problem.head_dim : tokens * row,
                                   .token_stride = heads_inside ? heads * row : row};
  return {tensor, problem.dtype, problem.batch, heads, tokens, problem.head_dim};
}

size_t span_bytes(const TensorView& view) {
  return static_cast<size_t>(view.batch * view.tensor.batch_stride) * element_bytes(view.dtype);
}

size_t total_bytes(const Problem& problem, const Slots& slots) {
  size_t bytes = 0;
  for (const Slot& slot : slots) bytes += span_bytes(problem.*slot.view);
  return bytes;
}

std::vector<Tensor> allocate(Device& device, Problem& problem, const Slots& slots) {
  std::vector<Tensor> tensors;
  for (const Slot& slot : slots) {
    TensorView& view = problem.*slot.view;
    if (span_bytes(view) == 0) continue;
    GuardedBuffer buffer(device, span_bytes(view));
    view.tensor.data = buffer.data();
    tensors.push_back({slot.name, view, std::move(buffer)});
  }
  return tensors;
}

}  // namespace

Problem lay_out(const Case& spec, int64_t k_stride_mult) {
  Problem problem = {.batch = spec.batch,
                     .heads = spec.heads,
                     .kv_heads = spec.kv_heads,
                     .seq = spec.seq,
                     .seq_kv = spec.seq_kv,
                     .head_dim = spec.head_dim,
                     .window = spec.window,
                     .dtype = static_cast<attnbench_dtype>(spec.dtype),
                     .causal = spec.causal,
                     .causal_align = static_cast<attnbench_align>(spec.causal_align),
                     .deterministic = spec.deterministic,
                     .pass = static_cast<attnbench_pass>(spec.pass),
                     .layout = static_cast<attnbench_layout>(spec.layout),
                     .scale = 1 / std::sqrt(static_cast<double>(spec.head_dim))};
  if (spec.scope == Scope::kLayer) problem.layer = layer_shape(spec);
  problem.pattern_bytes = pattern_bytes(spec);
  problem.q = problem.o = view_of(problem, spec.heads, spec.seq, 1);
  problem.k = view_of(problem, spec.kv_heads, spec.seq_kv, k_stride_mult);
  problem.v = view_of(problem, spec.kv_heads, spec.seq_kv, spec.v_stride_mult);
  if (problem.has_backward()) {
    problem.d_o = problem.d_q = problem.q;
    problem.d_k = problem.d_v = view_of(problem, spec.kv_heads, spec.seq_kv, 1);
  }
  return problem;
}

size_t input_bytes(const Problem& problem) {
  return (problem.layer ? problem.layer->input_bytes() : total_bytes(problem, kInputs)) +
         problem.pattern_bytes;
}

size_t output_bytes(const Problem& problem) {
  return problem.layer ? problem.layer->output_bytes() : total_bytes(problem, kOutputs);
}

std::vector<NamedView> attention_results(const Problem& problem) {
  std::vector<NamedView> results;
  for (const Slot& slot : kOutputs) {
    if (span_bytes(problem.*slot.view) > 0) results.push_back({slot.name, problem.*slot.view});
  }
  return results;
}

CaseTensors::CaseTensors(Device& device, const Problem& layout)
    : problem_(layout), digests_(device, kMostTensors * sizeof(uint64_t)) {
  if (layout.layer) {
    build_layer(device, *layout.layer);
  } else {
    inputs_ = allocate(device, problem_, kInputs);
    outputs_ = allocate(device, problem_, kOutputs);
  }
}

void CaseTensors::build_layer(Device& device, const LayerShape& shape) {
  const auto allocate_guarded = [&](const LayerTensor& tensor, TensorView view) {
    GuardedBuffer buffer(device, shape.bytes_of(tensor));
    view.tensor.data = buffer.data();
    (tensor.is_input() ? inputs_ : outputs_).push_back({tensor.name, view, std::move(buffer)});
    return view.tensor.data;
  };
  layer_.emplace(device, shape, problem_.dtype, allocate_guarded).attach(problem_);
}

void CaseTensors::enqueue_digests(const std::vector<Tensor>& tensors) const {
  auto* digest = reinterpret_cast<uint64_t*>(digests_.data());
  for (const Tensor& tensor : tensors) {
    const Buffer& whole = tensor.buffer.with_guards();
    digests_.device().checksum(whole.data(), whole.bytes(), digest++);
  }
}

std::vector<uint64_t> CaseTensors::read_digests(const std::vector<Tensor>& tensors) const {
  std::vector<uint64_t> values(tensors.size());
  digests_.device().download(values.data(), digests_.data(), values.size() * sizeof(uint64_t));
  return values;
}

std::vector<uint64_t> CaseTensors::digests(const std::vector<Tensor>& tensors) const {
  enqueue_digests(tensors);
  return read_digests(tensors);
}

}  // namespace attnbench
