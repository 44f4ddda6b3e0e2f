#include "bench/tensors.hpp"

#include <algorithm>
#include <array>

#include "base/random.hpp"
#include "bench/scales.hpp"
#include "problem/stored_rows.hpp"
#include "spec/layer_shape.hpp"
#include "spec/pages.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

static_assert(kMaskBlock == ATTNBENCH_MASK_BLOCK);

// What a tensor is shaped like.
enum class Like { kQ, kK, kV, kO, kSinks };

struct AttentionTensor {
  std::string_view name;
  Role role;
  TensorView Problem::*view;
  Like shape;
  bool backward_only = false;
  Distribution InputRecipe::*distribution = nullptr;

  bool exists_in(const Attention& attention) const {
    return (!backward_only || has_backward(attention)) && (shape != Like::kSinks || attention.sinks) &&
           (view != &Problem::v || !attention.mla);
  }
};

constexpr auto kAttentionTensors = std::to_array<AttentionTensor>({
    {"Q", Role::kInput, &Problem::q, Like::kQ, false, &InputRecipe::q},
    {"K", Role::kInput, &Problem::k, Like::kK, false, &InputRecipe::k},
    {"V", Role::kInput, &Problem::v, Like::kV, false, &InputRecipe::v},
    {"dO", Role::kInput, &Problem::d_o, Like::kO, true, &InputRecipe::d_o},
    {"sinks", Role::kInput, &Problem::sink_logits, Like::kSinks, false, &InputRecipe::sinks},
    {"O", Role::kOutput, &Problem::o, Like::kO},
    {"dQ", Role::kOutput, &Problem::d_q, Like::kQ, true},
    {"dK", Role::kOutput, &Problem::d_k, Like::kK, true},
    {"dV", Role::kOutput, &Problem::d_v, Like::kV, true},
    {"dsinks", Role::kOutput, &Problem::d_sinks, Like::kSinks, true},
});

struct ScaleTensor {
  std::string_view name;
  attnbench_scale Problem::*scale;
  TensorView Problem::*of;

  bool exists_in(const Problem& problem) const {
    return (problem.*of).dtype == Dtype::kE4m3 && (of != &Problem::v || !problem.mla);
  }
};

constexpr auto kScaleTensors = std::to_array<ScaleTensor>({
    {"scales of Q", &Problem::q_scale, &Problem::q},
    {"scales of K", &Problem::k_scale, &Problem::k},
    {"scales of V", &Problem::v_scale, &Problem::v},
});

Dtype dtype_of(const Case& c, const AttentionTensor& tensor) {
  if (tensor.view == &Problem::q) return c.dtype;
  return tensor.view == &Problem::k || tensor.view == &Problem::v ? c.kv_dtype() : info_of(c.dtype).output;
}

TensorView view_of(const Case& c, const AttentionTensor& tensor, int64_t stride_mult) {
  if (tensor.shape == Like::kSinks) return sink_view(c, nullptr);
  const bool by_key = tensor.shape == Like::kK || tensor.shape == Like::kV;
  const int64_t heads = by_key ? c.kv_heads : c.heads;
  const bool in_pages = by_key && is_paged(c);
  const int64_t keys = in_pages ? c.page_size : c.seq_kv;
  const int64_t tokens = by_key ? keys : c.seq;
  const int64_t channels = tensor.shape == Like::kV || tensor.shape == Like::kO ? c.value_dim() : c.head_dim;
  const bool heads_inside = c.layout == Layout::kBshd;
  const int64_t row = channels * stride_mult;
  const attnbench_tensor strides = {.data = nullptr,
                                    .batch_stride = heads * tokens * row,
                                    .head_stride = heads_inside ? channels : tokens * row,
                                    .token_stride = heads_inside ? heads * row : row};
  return {strides, dtype_of(c, tensor), in_pages ? cache_pages(c) : c.batch, heads, tokens, channels};
}

size_t span_bytes(const TensorView& view) {
  return view.batch * view.tensor.batch_stride * element_bytes(view.dtype);
}

template <class Element>
auto attach_to(const Element* Problem::*pointer) {
  return
      [pointer](Problem& problem, std::byte* data) { problem.*pointer = reinterpret_cast<Element*>(data); };
}

void add_patterns(const Case& c, std::vector<TensorEntry>& table) {
  const auto content = c.pattern.content;
  if (!content) return;
  const auto add_starts = [&](std::string_view name, std::vector<int32_t> PatternContent::*starts,
                              const int32_t* Problem::*pointer) {
    const size_t bytes = (*content.*starts).size() * sizeof(int32_t);
    if (bytes == 0) return;
    table.push_back({.name = name,
                     .role = Role::kPattern,
                     .bytes = bytes,
                     .attach = attach_to(pointer),
                     .upload = [=](Device& device, std::byte* data) {
                       device.upload(data, (*content.*starts).data(), bytes);
                     }});
  };
  add_starts("lengths", &PatternContent::sequence_starts, &Problem::sequence_starts);
  add_starts("key lengths", &PatternContent::kv_sequence_starts, &Problem::kv_sequence_starts);
  const auto add_mask = [&](std::string_view name, const auto& mask, const uint8_t* Problem::*pointer) {
    if (!mask) return;
    const size_t bytes = mask->bits.rows() * mask->bits.columns();
    table.push_back({.name = name,
                     .role = Role::kPattern,
                     .bytes = bytes,
                     .attach = attach_to(pointer),
                     .upload = [=](Device& device, std::byte* data) {
                       device.upload(data, mask->bits.to_bytes().data(), bytes);
                     }});
  };
  add_mask("block mask", content->block_mask, &Problem::block_mask);
  add_mask("mask", content->mask, &Problem::mask);
}

void add_page_table(const Case& c, std::vector<TensorEntry>& table) {
  if (!is_paged(c)) return;
  const auto add = [&](std::string_view name, int64_t count, const int32_t* PageTable::*pointer,
                       auto values_of) {
    const size_t bytes = count * sizeof(int32_t);
    table.push_back(
        {.name = name,
         .role = Role::kPattern,
         .bytes = bytes,
         .attach = [=](Problem& problem,
                       std::byte* data) { problem.page_table.*pointer = reinterpret_cast<int32_t*>(data); },
         .upload =
             [=](Device& device, std::byte* data) {
               device.upload(data, std::invoke(values_of, PagePool(c)).data(), bytes);
             }});
  };
  const TableShape shape = table_shape(c);
  add("page table", shape.sequences * shape.width, &PageTable::entries, &PagePool::table);
  add("cache lengths", shape.sequences, &PageTable::lengths, &PagePool::lengths);
}

void add_scales(const Problem& problem, std::vector<TensorEntry>& entries) {
  for (const ScaleTensor& tensor : kScaleTensors) {
    if (!tensor.exists_in(problem)) continue;
    const TensorView view = scale_view(problem, problem.*tensor.scale);
    entries.push_back({.name = tensor.name,
                       .role = Role::kInput,
                       .bytes = span_bytes(view),
                       .view = view,
                       .attach =
                           [&tensor](Problem& target, std::byte* data) {
                             (target.*tensor.scale).data = reinterpret_cast<float*>(data);
                           },
                       .distribution =
                           [](const InputRecipe&) {
                             return Distribution{1, 0};
                           }});
  }
}

void add_layer_tensors(const Case& c, std::vector<TensorEntry>& table) {
  for (const LayerTensor& tensor : layer_shape(c).tensors()) {
    const int64_t size = tensor.rows * tensor.columns;
    const TensorView view = {{nullptr, size, size, tensor.columns},
                             tensor.is_f32() ? Dtype::kF32 : c.dtype,
                             1,
                             1,
                             tensor.rows,
                             tensor.columns};
    table.push_back({.name = tensor.name,
                     .role = tensor.is_input() ? Role::kInput : Role::kOutput,
                     .bytes = span_bytes(view),
                     .view = view,
                     .distribution = [tensor](const InputRecipe&) { return layer_distribution(tensor); }});
  }
}

template <class Entry>
void draw_each(Device& device, const std::vector<Entry>& inputs, const InputRecipe& recipe, uint64_t seed) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Distribution distribution = inputs[i].distribution(recipe);
    device.fill_normal(inputs[i].view, derive_seed(seed, i), distribution.mean, distribution.deviation);
  }
}

}  // namespace

Problem lay_out(const Case& c, int64_t k_stride_mult) {
  Problem problem{c};
  problem.sequences = c.pattern.sequences;
  problem.longest_sequence = c.pattern.longest;
  problem.longest_kv_sequence = c.pattern.longest_keys;
  for (const AttentionTensor& tensor : kAttentionTensors) {
    if (!tensor.exists_in(c)) continue;
    int64_t stride_mult = 1;
    if (tensor.view == &Problem::k) stride_mult = k_stride_mult;
    if (tensor.view == &Problem::v) stride_mult = c.v_stride_mult;
    problem.*tensor.view = view_of(c, tensor, stride_mult);
  }
  if (is_paged(c)) problem.page_table.width = problem.page_table.stride = table_shape(c).width;
  for (const ScaleTensor& tensor : kScaleTensors) {
    if (tensor.exists_in(problem))
      problem.*tensor.scale = {nullptr, has_scales_by_sequence(c) ? c.kv_heads : 0, 1};
  }
  share_keys(problem);
  return problem;
}

TensorView scale_view(const Problem& problem, const attnbench_scale& scale) {
  const int64_t rows =
      scale.sequence_stride == 0 ? 1 : problem.batch * std::max<int64_t>(problem.sequences, 1);
  const int64_t size = rows * problem.kv_heads;
  return {{const_cast<float*>(scale.data), size, size, problem.kv_heads},
          Dtype::kF32,
          1,
          1,
          rows,
          problem.kv_heads};
}

std::vector<TensorEntry> attention_tensors(const Problem& problem, Role role) {
  std::vector<TensorEntry> entries;
  for (const AttentionTensor& tensor : kAttentionTensors) {
    if (tensor.role != role || !tensor.exists_in(problem)) continue;
    entries.push_back(
        {.name = tensor.name,
         .role = role,
         .bytes = span_bytes(problem.*tensor.view),
         .view = problem.*tensor.view,
         .attach = [&tensor](Problem& target, std::byte* data) { (target.*tensor.view).tensor.data = data; },
         .distribution = [&tensor](const InputRecipe& recipe) { return recipe.*tensor.distribution; }});
  }
  if (role == Role::kInput) add_scales(problem, entries);
  return entries;
}

std::vector<TensorEntry> tensor_table(const Case& c, int64_t k_stride_mult) {
  std::vector<TensorEntry> table;
  add_patterns(c, table);
  add_page_table(c, table);
  if (c.scope == Scope::kLayer) {
    add_layer_tensors(c, table);
    return table;
  }
  for (const Role role : {Role::kInput, Role::kOutput}) {
    std::ranges::move(attention_tensors(lay_out(c, k_stride_mult), role), std::back_inserter(table));
  }
  return table;
}

TensorBytes bytes_of(const std::vector<TensorEntry>& table) {
  TensorBytes bytes;
  for (const TensorEntry& entry : table)
    (entry.role == Role::kOutput ? bytes.outputs : bytes.inputs) += entry.bytes;
  return bytes;
}

void draw_inputs(Device& device, const Problem& problem, const InputRecipe& recipe, uint64_t seed) {
  draw_each(device, attention_tensors(problem, Role::kInput), recipe, seed);
}

CaseTensors::CaseTensors(Device& device, const Case& c, uint64_t seed, int64_t k_stride_mult)
    : CaseTensors(device, c, lay_out(c, k_stride_mult), tensor_table(c, k_stride_mult)) {
  if (has_dropout(c)) problem_.dropout_seed = seed;
}

CaseTensors::CaseTensors(Device& device, const Case& c, const Problem& layout, std::vector<TensorEntry> table)
    : problem_(layout), bytes_(bytes_of(table)), digests_(device, table.size() * sizeof(uint64_t)) {
  std::map<std::string_view, TensorView> views;
  for (TensorEntry& entry : table) {
    GuardedBuffer buffer(device, entry.bytes);
    entry.view.tensor.data = buffer.data();
    if (entry.attach) entry.attach(problem_, buffer.data());
    views[entry.name] = entry.view;
    std::vector<Tensor>& tensors = with_role(entry.role);
    tensors.push_back({std::move(entry), std::move(buffer)});
  }
  share_keys(problem_);
  if (c.scope == Scope::kLayer) layer_.emplace(device, layer_shape(c), views).attach(problem_);
  fill_patterns();
}

std::vector<Tensor>& CaseTensors::with_role(Role role) {
  if (role == Role::kPattern) return patterns_;
  return role == Role::kInput ? inputs_ : outputs_;
}

void CaseTensors::draw(const InputRecipe& recipe, uint64_t seed) const {
  draw_each(digests_.device(), inputs_, recipe, seed);
}

std::string_view CaseTensors::overwritten_pattern() const {
  const std::vector<uint64_t> now = digests(patterns_);
  for (size_t i = 0; i < now.size(); ++i) {
    if (now[i] != pattern_digests_[i]) return patterns_[i].name;
  }
  return {};
}

void CaseTensors::fill_patterns() {
  for (const Tensor& pattern : patterns_) {
    pattern.buffer.poison();
    pattern.upload(digests_.device(), pattern.buffer.data());
  }
  pattern_digests_ = digests(patterns_);
}

void CaseTensors::enqueue_digests(const std::vector<Tensor>& tensors) const {
  auto* digest = reinterpret_cast<uint64_t*>(digests_.data());
  for (const Tensor& tensor : tensors) {
    const Buffer& whole = tensor.buffer.with_guards();
    digests_.device().checksum(whole.data(), whole.bytes(), digest++);
  }
}

std::vector<uint64_t> CaseTensors::read_digests(const std::vector<Tensor>& tensors) const {
  if (tensors.empty()) return {};
  std::vector<uint64_t> values(tensors.size());
  digests_.device().download(values.data(), digests_.data(), values.size() * sizeof(uint64_t));
  return values;
}

std::vector<uint64_t> CaseTensors::digests(const std::vector<Tensor>& tensors) const {
  enqueue_digests(tensors);
  return read_digests(tensors);
}

}  // namespace attnbench
