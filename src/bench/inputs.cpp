#include "bench/inputs.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "base/random.hpp"
#include "bench/scales.hpp"
#include "bench/tensors.hpp"
#include "spec/inputs.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

// Any more and dO . V could overflow f16.
constexpr float kMaxAmplitude = 256;

// Keeps Q, K and their gradients well within f16's range.
constexpr double kMaxScaleFactor = 64;

constexpr double kLargestElement = 32768;

constexpr double kSharpDeviation = 10;
// Every dtype but e4m3 holds this many bits.
constexpr int kExactBits = info_of(Dtype::kBf16).mantissa_bits + 1;

// What a channel that shifts the scores can hold exactly.
struct ChannelRange {
  int bits;
  double largest;
};

ChannelRange range_of(const Case& c, TensorView Problem::*tensor) {
  if ((tensor == &Problem::q ? c.dtype : c.kv_dtype()) != Dtype::kE4m3) return {kExactBits, kLargestElement};
  return {info_of(Dtype::kE4m3).mantissa_bits + 1, kLargestE4m3 * common_scale(c, tensor)};
}

InputRecipe fit_to_scale(InputRecipe recipe, const Attention& attention) {
  const double factor = std::sqrt(attention.default_scale() / attention.softmax_scale());
  for (Distribution* distribution : {&recipe.q, &recipe.k}) {
    distribution->deviation *= static_cast<float>(std::clamp(factor, 1 / kMaxScaleFactor, kMaxScaleFactor));
  }
  recipe.large_scores = recipe.large_scores || factor < 1 / kMaxScaleFactor;
  return recipe;
}

// How many times each key gets the shift.
std::vector<int64_t> shift_multiples(const Case& c, ScoreShift::Keys keys) {
  if (keys == ScoreShift::Keys::kAll) return {1};
  std::vector<int64_t> multiples(c.seq_kv);
  const auto shift = [&](const KeyRange& own) {
    for (int64_t position = 0; position < own.size(); ++position)
      multiples[own.begin + position] = keys == ScoreShift::Keys::kFirst ? int64_t{position == 0} : position;
  };
  if (!is_packed(c)) shift({0, c.seq_kv});
  for (int64_t i = 0; i < c.pattern.sequences; ++i) shift(sequences_of(c)[i].keys);
  return multiples;
}

template <class Element>
Buffer upload_array(Device& device, std::span<const Element> elements) {
  Buffer buffer(device, elements.size_bytes());
  if (!elements.empty()) device.upload(buffer.data(), elements.data(), elements.size_bytes());
  return buffer;
}

}  // namespace

float InputRecipe::marked_value() const {
  return std::min(static_cast<float>(std::bit_floor<uint64_t>(marked_period)), largest_mark);
}

InputRecipe recipe_of(const Case& c) {
  const InputKind kind = input_kind(c);
  InputRecipe recipe = {
      .name = kind == InputKind::kFile ? "the file's" : kInputNames.at(static_cast<size_t>(kind)),
      .large_scores = kind != InputKind::kNormal};
  switch (kind) {
    case InputKind::kNormal:
      break;
    case InputKind::kSharp:
      recipe.q.deviation = recipe.k.deviation = static_cast<float>(std::sqrt(kSharpDeviation));
      break;
    case InputKind::kFirstKey:
      recipe.shift = {10, ScoreShift::Keys::kFirst};
      break;
    case InputKind::kRising:
      recipe.shift = {0.25, ScoreShift::Keys::kByPosition};
      break;
    case InputKind::kOffset:
      recipe.shift = {1000, ScoreShift::Keys::kAll};
      break;
    case InputKind::kFile:
      recipe.recorded = true;
      break;
  }
  return recipe;
}

std::vector<InputRecipe> revealing_recipes(const Case& c) {
  std::vector<InputRecipe> recipes;
  // Large scores outweigh a sink, and the keys that a chunk hides, and in e4m3 their limits are wide. Where
  // one key takes all of a row, dQ and dK are mostly rounding, and their limits pass anything. Requests are
  // judged apart only on normal inputs.
  const bool can_hide =
      c.sinks || c.chunk != 0 || has_backward(c) || has_requests(c) || is_paged(c) || is_quantised(c);
  if (input_kind(c) != InputKind::kNormal && can_hide) recipes.emplace_back();
  if (is_quantised(c)) recipes.push_back({.name = "unevenly scaled", .varied_scales = true});
  // Far above the cap, tanh is 1 however it is computed. So the weights are equal, and dQ and dK are zero.
  // Errors in those are absolute, and a large dO makes them show. The limit allows for the rounding of so
  // large a score.
  if (c.softcap != 0) {
    recipes.push_back({.name = "saturating",
                       .d_o = {.deviation = 16},
                       .sinks = kIdleSinks,
                       .shift = {.amount = 20 * c.softcap + 10},
                       .least_limit = 0.01});
  }
  return recipes;
}

InputRecipe edge_recipe(const Case& c) {
  InputRecipe recipe = {.name = "edge-dominated", .edge_dominated = true};
  if (is_quantised(c)) recipe.v.deviation = 2 * common_scale(c, &Problem::v);  // leaves the edges room
  return recipe;
}

Case unquantised(Case c) {
  c.dtype = info_of(c.dtype).output;
  c.quantised_kv = false;
  return c;
}

InputSource::InputSource(Device& device, const Case& c, InputRecipe recipe, bool quantises)
    : device_(device), case_(c), recipe_(fit_to_scale(std::move(recipe), c)), quantises_(quantises) {
  if (is_paged(c)) used_slots_ = upload_array<int32_t>(device, pages_.emplace(c).used());
  if (quantises) add_scales(c);
  if (recipe_.shift.amount != 0) add_shift(c);
  if (c.sinks) add_sinks(c);
  if (recipe_.recorded) add_recording(c);
  const int64_t channels = c.value_dim();
  // Amplified values would raise the scores too.
  if (recipe_.edge_dominated && c.mla)
    add(&Problem::q, 0, {.channels = channels}, std::vector<float>(channels));
  if (recipe_.numbered_v) {
    std::vector<float> values;
    for (int64_t key = 0; key < c.seq_kv; ++key)
      values.insert(values.end(), channels, static_cast<float>(key + 1));
    add(&Problem::v, 0, {.tokens = c.seq_kv, .channels = channels}, values);
  }
  if (recipe_.marked_period > 0) {
    std::vector<float> values(recipe_.marked_period * channels);
    for (int64_t key = 0; key < channels; ++key) values[key * channels + key] = recipe_.marked_value();
    add(&Problem::v, 0, {.tokens = recipe_.marked_period, .channels = channels}, values);
  }
}

float InputSource::scale_of(TensorView Problem::*tensor) const {
  return quantises_ && tensor != &Problem::sink_logits ? common_scale(case_, tensor) : 1;
}

void InputSource::add(TensorView Problem::*target, int64_t first_channel, Extents extents,
                      std::vector<float> values, std::span<const int32_t> head_map) {
  if (const float scale = scale_of(target); scale != 1) {
    for (float& value : values) value /= scale;
  }
  if (pages_ && (target == &Problem::k || target == &Problem::v) && extents.batch * extents.tokens > 1) {
    values = in_pages(extents, values);
    extents.batch = std::ssize(pages_->used());
    extents.tokens = std::min(case_.page_size, case_.seq_kv);
  }
  add_stored([target](const Problem& problem) { return problem.*target; }, first_channel, extents, values,
             head_map);
}

void InputSource::add_stored(std::function<TensorView(const Problem&)> target, int64_t first_channel,
                             const Extents& extents, std::span<const float> values,
                             std::span<const int32_t> head_map) {
  Buffer buffer = upload_array(device_, values);
  const auto [batch, heads, tokens, channels] = extents;
  const attnbench_tensor dense = {buffer.data(), heads * tokens * channels, tokens * channels, channels};
  overlays_.push_back({std::move(target),
                       first_channel,
                       {dense, Dtype::kF32, batch, heads, tokens, channels},
                       std::move(buffer),
                       upload_array(device_, head_map)});
}

// Dense [pages, heads, slots, channels], without the slots that no sequence is long enough for.
std::vector<float> InputSource::in_pages(const Extents& extents, std::span<const float> values) const {
  const auto [batch, heads, tokens, channels] = extents;
  const int64_t slots = std::min(case_.page_size, case_.seq_kv);
  std::vector<float> paged(pages_->used().size() * heads * slots * channels);
  for (int64_t entry = 0; entry < case_.batch; ++entry) {
    for (int64_t key = 0; key < case_.seq_kv; ++key) {
      const RowId slot = pages_->place({entry, 0, key});
      for (int64_t head = 0; head < heads; ++head) {
        std::copy_n(&values[((entry % batch * heads + head) * tokens + key % tokens) * channels], channels,
                    &paged[((slot.batch * heads + head) * slots + slot.token) * channels]);
      }
    }
  }
  return paged;
}

void InputSource::add_scales(const Case& c) {
  const auto add_to = [&](TensorView Problem::*tensor, attnbench_scale Problem::*scale) {
    const std::vector<float> values =
        recipe_.varied_scales ? varied_scales(c, tensor) : std::vector(c.kv_heads, common_scale(c, tensor));
    add_stored([scale](const Problem& problem) { return scale_view(problem, problem.*scale); }, 0,
               {.tokens = std::ssize(values) / c.kv_heads, .channels = c.kv_heads}, values);
  };
  if (c.dtype == Dtype::kE4m3) add_to(&Problem::q, &Problem::q_scale);
  if (is_quantised(c)) add_to(&Problem::k, &Problem::k_scale);
  if (is_quantised(c) && !c.mla) add_to(&Problem::v, &Problem::v_scale);
}

// The dtypes hold the values exactly, so a key's multiple takes a channel for each digit that K can hold. In
// each channel Q and K are about equally large, which keeps both in range.
void InputSource::add_shift(const Case& c) {
  const ChannelRange of_q = range_of(c, &Problem::q);
  const ChannelRange of_k = range_of(c, &Problem::k);
  const std::vector<int64_t> multiples = shift_multiples(c, recipe_.shift.keys);
  const int64_t most = std::ranges::max(multiples);
  int64_t channels = 1;
  while (channels < c.head_dim && (most >> (of_k.bits * channels)) > 0) ++channels;

  std::vector<float> q(channels);
  std::vector<float> k(multiples.size() * channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t place = int64_t{1} << (of_k.bits * channel);
    const int64_t base = channel + 1 < channels ? int64_t{1} << of_k.bits : most / place + 1;
    const double weight = std::abs(recipe_.shift.amount) * static_cast<double>(place) / c.softmax_scale();
    const double balanced = std::min(std::sqrt(weight * static_cast<double>(base)), of_k.largest);
    const double unit = std::exp2(std::floor(std::log2(balanced / static_cast<double>(base))));
    q[channel] = static_cast<float>(std::copysign(
        round_to_bits(std::min(weight / unit, of_q.largest), of_q.bits - 1), recipe_.shift.amount));
    for (size_t key = 0; key < multiples.size(); ++key) {
      k[key * channels + channel] =
          static_cast<float>(unit * static_cast<double>(multiples[key] / place % base));
    }
  }
  add(&Problem::q, c.head_dim - channels, {.channels = channels}, q);
  add(&Problem::k, c.head_dim - channels, {.tokens = std::ssize(multiples), .channels = channels}, k);
}

// Some kernels take their sinks in the case's dtype, so every dtype holds these exactly.
void InputSource::add_sinks(const Case& c) {
  constexpr int64_t kSteps = 1024;
  const double keys = static_cast<double>(visible_pairs(c)) / static_cast<double>(c.seq);
  const double centre = std::log(std::max(keys, 1.0)) + recipe_.sinks.mean;
  const double step = std::numbers::sqrt3 * recipe_.sinks.deviation / kSteps;  // of an even distribution
  Random random(c.heads);
  std::vector<float> logits(c.heads);
  for (float& logit : logits) {
    const double drawn = centre + step * static_cast<double>(random.between(-kSteps, kSteps));
    logit = static_cast<float>(round_to_bits(drawn, kExactBits - 1));
  }
  add(&Problem::sink_logits, 0, {.channels = c.heads}, logits);
}

void InputSource::add_recording(const Case& c) {
  for (const auto& [which, target] :
       {std::pair(Recorded::kQ, &Problem::q), std::pair(Recorded::kK, &Problem::k),
        std::pair(Recorded::kV, &Problem::v)}) {
    if (which == Recorded::kV && c.mla) continue;
    const RecordedTensor& tensor = (*c.recording)[which];
    std::vector<int32_t> head_map(which == Recorded::kQ ? c.heads : c.kv_heads);
    for (int64_t head = 0; head < std::ssize(head_map); ++head) {
      head_map[head] = static_cast<int32_t>(recorded_head(c, which, head));
    }
    add(target, 0, {tensor.batch, tensor.heads, tensor.tokens, tensor.head_dim}, tensor.values, head_map);
  }
}

void InputSource::fill(const Problem& problem, uint64_t seed, int64_t rotation) const {
  const auto stored = [&](const Distribution& real, TensorView Problem::*tensor) {
    return Distribution{real.mean / scale_of(tensor), real.deviation / scale_of(tensor)};
  };
  draw_inputs(device_, problem,
              {.q = stored(recipe_.q, &Problem::q),
               .k = stored(recipe_.k, &Problem::k),
               .v = stored(recipe_.v, &Problem::v),
               .d_o = recipe_.d_o,
               .sinks = recipe_.sinks},
              seed);
  for (const Overlay& overlay : overlays_) {
    device_.fill_channels(overlay.target(problem), recipe_.recorded ? rotation : overlay.first_channel,
                          overlay.source, reinterpret_cast<const int32_t*>(overlay.head_map.data()));
  }
  if (!used_slots_) return;
  const auto* used = reinterpret_cast<const int32_t*>(used_slots_->data());
  device_.poison_tails(problem.k, used);
  if (!problem.mla) device_.poison_tails(problem.v, used);
}

void InputSource::amplify_edge_keys(const Problem& problem, std::span<const RowId> queries) const {
  std::set<std::array<int64_t, 3>> edges;
  int64_t longest = 1;
  for (const RowId& query : queries) {
    const SeenKeys seen = keys_seen_by(case_, query.token);
    longest = std::max(longest, seen.count);
    for (const int64_t key : {seen.begin - 1, seen.begin, seen.end - 1, seen.end}) {
      if (key >= 0 && key < case_.seq_kv) edges.insert({query.batch, query.head / problem.group(), key});
    }
  }
  std::vector<RowId> rows;
  rows.reserve(edges.size());
  for (const auto& [batch, kv_head, key] : edges) {
    const RowId row = {batch, kv_head, key};
    rows.push_back(pages_ ? pages_->place(row) : row);
  }

  // n ordinary keys add up to sqrt(n) times one of them.
  const float amplitude = std::clamp(4 * std::sqrt(static_cast<float>(longest - 1)), 1.0F, kMaxAmplitude);
  std::vector<float> values = device_.gather_rows(problem.v, rows);
  for (float& value : values) value *= amplitude;
  device_.scatter_rows(problem.v, rows, values);
}

}  // namespace attnbench
