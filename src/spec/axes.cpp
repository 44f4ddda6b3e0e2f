#include "spec/axes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "attnbench/plugin.h"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "spec/inputs.hpp"
#include "spec/lengths.hpp"
#include "spec/masks.hpp"
#include "spec/model.hpp"
#include "spec/requests.hpp"

namespace attnbench {
namespace {

constexpr std::int64_t kLargestCount = std::numeric_limits<std::int32_t>::max();
constexpr std::size_t kDerivingAxes = 4;

// The alternative of AxisValue that holds a field of this type.
template <typename Field>
using Held = std::conditional_t<std::is_same_v<Field, bool> || std::is_same_v<Field, double> ||
                                    std::is_same_v<Field, Label>,
                                Field, std::int64_t>;

template <typename Field>
Word word(std::string_view text, Field value) {
  return {text, static_cast<Held<Field>>(value)};
}

// Binds an axis to a field of Case, whose type gives the axis its kind.
template <auto kField>
Axis bound(Axis axis) {
  using Field = std::remove_cvref_t<decltype(Case{}.*kField)>;
  axis.get = [](const Case& c) { return AxisValue(static_cast<Held<Field>>(c.*kField)); };
  axis.set = [](Case& c, const AxisValue& value) {
    c.*kField = static_cast<Field>(std::get<Held<Field>>(value));
  };
  if constexpr (std::is_same_v<Field, Label>) {
    axis.kind = Axis::Kind::kLabel;
    axis.label = kField;
    if (axis.words.empty()) axis.words = {word("none", Label::kNone), word("off", Label::kNone)};
  } else if constexpr (std::is_same_v<Field, bool>) {
    axis.kind = Axis::Kind::kBoolean;
    axis.words = {word("false", false), word("true", true), word("no", false), word("yes", true),
                  word("off", false),   word("on", true),   word("0", false),  word("1", true)};
  } else if constexpr (std::is_same_v<Field, double>) {
    axis.kind = Axis::Kind::kReal;
  } else if constexpr (std::is_enum_v<Field>) {
    axis.kind = Axis::Kind::kWord;
  }
  return axis;
}

std::vector<Word> dtype_words() {
  std::vector<Word> words;
  for (const DtypeInfo& info : kDtypeTable) {
    words.push_back(word(info.name, info.dtype));
    for (const std::string_view alias : info.aliases) {
      if (!alias.empty()) words.push_back(word(alias, info.dtype));
    }
  }
  return words;
}

AxisValue read_probability(std::string_view text, std::string_view /*folder*/) {
  const double value = parse_number(text);
  if (value < 0 || value >= 1) {
    throw InputError(fmt::format("{} is not a probability of at least 0 and below 1", in_quotes(text)));
  }
  return value;
}

AxisValue read_scale(std::string_view text, std::string_view /*folder*/) {
  const double value = parse_number(text);
  // Kernels hold it, and multiples of it, in a float.
  if (value < 1e-30 || value > 1e30)
    throw InputError(fmt::format("{} is not a scale from 1e-30 to 1e30", in_quotes(text)));
  return value;
}

AxisValue read_softcap(std::string_view text, std::string_view /*folder*/) {
  const double value = parse_number(text);
  // Past these, a cap leaves nothing of the scores, or nothing of fp32 to the differences between them.
  if (value != 0 && (value < 0.01 || value > 10000))
    throw InputError(fmt::format("{} is neither 0 nor a softcap from 0.01 to 10000", in_quotes(text)));
  return std::abs(value);
}

// Its field is 0 while it follows head_dim.
Axis v_head_dim_axis() {
  Axis axis = bound<&Case::v_head_dim>({.name = "v_head_dim",
                                        .meaning = "Channels in a head of V and O",
                                        .follows = "head_dim",
                                        .feature = ATTNBENCH_FEATURE_V_HEAD_DIM,
                                        .is_shape = true,
                                        .is_quiet = true});
  axis.get = [](const Case& c) { return AxisValue(c.value_dim()); };
  return axis;
}

Axis kv_dtype_axis() {
  return {.name = "kv_dtype",
          .aliases = {"kv_dtypes"},
          .meaning = "e4m3 for K and V alone, with scales, under f16 or bf16 queries",
          .words = dtype_words(),
          .follows = "dtype",
          .feature = ATTNBENCH_FEATURE_KV_E4M3,
          .is_title = true,
          .is_quiet = true,
          .kind = Axis::Kind::kWord,
          .get =
              [](const Case& c) {
                return AxisValue(static_cast<std::int64_t>(c.plain_kv_dtype.value_or(c.kv_dtype())));
              },
          .set =
              [](Case& c, const AxisValue& value) {
                const auto dtype = static_cast<Dtype>(std::get<std::int64_t>(value));
                c.quantised_kv = dtype == Dtype::kE4m3;
                c.plain_kv_dtype = c.quantised_kv ? std::nullopt : std::optional(dtype);
              }};
}

std::vector<Word> input_words() {
  std::vector<Word> words = {word(kInputNames.front(), Label::kNone)};
  for (const std::string_view name : std::span(kInputNames).subspan(1))
    words.push_back(word(name, intern(name)));
  return words;
}

AxisValue read_inputs(std::string_view text, std::string_view folder) {
  return parse_inputs_request(text, folder);
}

AxisValue read_lengths(std::string_view text, std::string_view /*folder*/) {
  return parse_lengths_request(text);
}

AxisValue read_requests(std::string_view text, std::string_view /*folder*/) {
  return parse_requests_value(text);
}

AxisValue read_model_name(std::string_view text, std::string_view folder) {
  return parse_model_request(text, folder);
}

AxisValue read_mask(std::string_view text, std::string_view folder) {
  return parse_mask_request(text, folder);
}

// The axes that every result file names.
std::vector<Axis> first_axes() {
  return {
      bound<&Case::batch>({.name = "batch", .meaning = "Sequences in a batch", .is_shape = true}),
      bound<&Case::heads>({.name = "heads", .meaning = "Query heads", .is_shape = true}),
      bound<&Case::kv_heads>({.name = "kv_heads",
                              .meaning = "Key and value heads; divides heads",
                              .follows = "heads",
                              .feature = ATTNBENCH_FEATURE_GROUPED_HEADS,
                              .is_shape = true}),
      bound<&Case::seq>({.name = "seq", .aliases = {"n_ctx"}, .meaning = "Query length", .is_shape = true}),
      bound<&Case::seq_kv>({.name = "seq_kv",
                            .meaning = "Key length",
                            .follows = "seq",
                            .feature = ATTNBENCH_FEATURE_UNEQUAL_LENGTHS,
                            .is_shape = true}),
      bound<&Case::head_dim>({.name = "head_dim", .meaning = "Channels in a head", .is_shape = true}),
      bound<&Case::dtype>({.name = "dtype",
                           .aliases = {"dtypes"},
                           .meaning = "f16, bf16, f32, tf32 or e4m3 (fp8); on the CPU the default is f32",
                           .words = dtype_words(),
                           .is_title = true}),
      bound<&Case::causal>({.name = "causal",
                            .meaning = "false, true or both",
                            .feature = ATTNBENCH_FEATURE_CAUSAL,
                            .is_title = true}),
      bound<&Case::causal_align>({.name = "causal_align",
                                  .meaning = "Where the diagonal ends: bottom-right or top-left",
                                  .words = {word("bottom-right", CausalAlign::kBottomRight),
                                            word("top-left", CausalAlign::kTopLeft)},
                                  .feature = ATTNBENCH_FEATURE_TOP_LEFT,
                                  .is_title = true,
                                  .is_quiet = true}),
      bound<&Case::window>({.name = "window",
                            .meaning = "A query sees keys less than this far from its diagonal; 0 is all",
                            .words = {word("0", 0), word("none", 0)},
                            .minimum = 0,
                            .feature = ATTNBENCH_FEATURE_WINDOW,
                            .is_title = true,
                            .is_quiet = true}),
      bound<&Case::pass>({.name = "pass",
                          .meaning = "fwd, bwd or fwd+bwd",
                          .words = {word("fwd", Pass::kFwd), word("forward", Pass::kFwd),
                                    word("bwd", Pass::kBwd), word("backward", Pass::kBwd),
                                    word("fwd+bwd", Pass::kFwdBwd), word("fwd-bwd", Pass::kFwdBwd)},
                          .is_title = true}),
      bound<&Case::layout>({.name = "layout",
                            .meaning = "Order in memory: bshd or bhsd",
                            .words = {word("bshd", Layout::kBshd), word("bhsd", Layout::kBhsd)},
                            .feature = ATTNBENCH_FEATURE_STRIDES}),
      bound<&Case::v_stride_mult>({.name = "v_stride_mult",
                                   .meaning = "V's token stride over its dense stride",
                                   .feature = ATTNBENCH_FEATURE_STRIDES}),
      bound<&Case::flush_mib>({.name = "flush_mib",
                               .meaning = "MiB zeroed before each sample; auto leaves the L2 cold and clean",
                               .words = {word("auto", kFlushAuto)},
                               .minimum = 0}),
      bound<&Case::deterministic>({.name = "deterministic",
                                   .meaning = "Bit-identical gradients: false, true or both",
                                   .feature = ATTNBENCH_FEATURE_DETERMINISTIC}),
      bound<&Case::scope>({.name = "scope",
                           .meaning = "attention, or a whole transformer layer around it",
                           .words = {word("attention", Scope::kAttention), word("layer", Scope::kLayer)},
                           .feature = ATTNBENCH_FEATURE_STRIDES,
                           .is_title = true,
                           .is_quiet = true}),
      bound<&Case::lengths>({.name = "lengths",
                             .meaning = "A packed batch: 256+512+1k, or 256..4k to draw the lengths",
                             .read = read_lengths,
                             .feature = ATTNBENCH_FEATURE_LENGTHS,
                             .is_quiet = true}),
      bound<&Case::dropout>({.name = "dropout",
                             .meaning = "The probability of dropping an attention weight",
                             .words = {word("0", 0.0), word("none", 0.0), word("off", 0.0)},
                             .read = read_probability,
                             .feature = ATTNBENCH_FEATURE_DROPOUT,
                             .is_title = true,
                             .is_quiet = true}),
      bound<&Case::block_mask>({.name = "block_mask",
                                .meaning = "Visible 128 x 128 blocks: a density, or a file of 0s and 1s",
                                .read = read_mask,
                                .feature = ATTNBENCH_FEATURE_BLOCK_MASK,
                                .is_quiet = true}),
      bound<&Case::mask>({.name = "mask",
                          .meaning = "Visible pairs: a boolean seq x seq_kv .npy file, or a density",
                          .read = read_mask,
                          .feature = ATTNBENCH_FEATURE_MASK,
                          .is_quiet = true}),
  };
}

std::vector<Axis> declare_axes() {
  std::vector<Axis> axes = first_axes();
  for (Axis& axis : axes) axis.is_always_stored = axis.works_in_layer = true;
  axes.insert(
      axes.end(),
      {
          bound<&Case::scale>({.name = "scale",
                               .meaning = "The factor on the scores; auto is 1 / sqrt(head_dim)",
                               .words = {word("auto", 0.0), word("default", 0.0)},
                               .read = read_scale,
                               .feature = ATTNBENCH_FEATURE_SCALE,
                               .is_quiet = true}),
          bound<&Case::inputs>(
              {.name = "inputs",
               .meaning = "normal, sharp, first-key, rising, offset, or a .safetensors file with q, k and v",
               .words = input_words(),
               .read = read_inputs,
               .is_title = true,
               .is_quiet = true}),
          v_head_dim_axis(),
          bound<&Case::softcap>({.name = "softcap",
                                 .meaning = "Scores become softcap * tanh(score / softcap); 0 is off",
                                 .words = {word("0", 0.0), word("none", 0.0), word("off", 0.0)},
                                 .read = read_softcap,
                                 .feature = ATTNBENCH_FEATURE_SOFTCAP,
                                 .is_quiet = true}),
          bound<&Case::sinks>(
              {.name = "sinks",
               .meaning = "A logit for each query head joins its softmax: false, true or both",
               .feature = ATTNBENCH_FEATURE_SINKS,
               .is_quiet = true}),
          bound<&Case::chunk>(
              {.name = "chunk",
               .meaning = "A query sees only its diagonal's chunk of this many keys; 0 is all",
               .words = {word("0", 0), word("none", 0)},
               .minimum = 0,
               .feature = ATTNBENCH_FEATURE_CHUNK,
               .is_title = true,
               .is_quiet = true}),
          bound<&Case::requests>(
              {.name = "requests",
               .meaning = "A serving batch, causal by default: 2q2k_32q1s8k is 2 prefills and 32 decodes",
               .read = read_requests,
               .feature = ATTNBENCH_FEATURE_LENGTHS,
               .is_quiet = true}),
          bound<&Case::page_size>(
              {.name = "page_size",
               .meaning = "K and V lie in shuffled pages of this many tokens; 0 is contiguous",
               .words = {word("0", 0), word("none", 0)},
               .minimum = 0,
               .feature = ATTNBENCH_FEATURE_PAGES,
               .is_quiet = true}),
          bound<&Case::mla>({.name = "mla",
                             .meaning = "V is the first v_head_dim channels of K: false, true or both",
                             .feature = ATTNBENCH_FEATURE_MLA,
                             .is_quiet = true}),
          kv_dtype_axis(),
          {.name = "tokens", .meaning = "Sets batch to max(1, tokens / seq)", .is_shape = true},
          {.name = "hidden", .meaning = "Sets heads to max(1, hidden / head_dim)", .is_shape = true},
          {.name = "model",
           .meaning =
               "Sets heads, mask, options and dtype: a config.json, its folder, or a name from `run --list`",
           .read = read_model_name,
           .kind = Axis::Kind::kLabel},
          {.name = "tp", .meaning = "Splits the model's heads over this many GPUs, and runs one GPU's"},
      });
  return axes;
}

// Empty if the value is no word.
std::string_view spelling(const Axis& axis, const AxisValue& value) {
  const auto found = std::ranges::find(axis.words, value, &Word::value);
  return found == axis.words.end() ? std::string_view() : found->text;
}

std::vector<AxisValue> doublings(const CountRange& range) {
  std::vector<AxisValue> values;
  for (std::int64_t value = range.first; value < range.last; value *= 2) values.emplace_back(value);
  values.emplace_back(range.last);
  return values;
}

[[noreturn]] void refuse_word(const Axis& axis, std::string_view text) {
  std::vector<std::string> valid;
  for (const Word& known : axis.words) {
    if (spelling(axis, known.value) == known.text) valid.emplace_back(known.text);
  }
  if (axis.kind == Axis::Kind::kBoolean) valid.emplace_back("both");
  throw InputError(unknown_name("value", text, valid));
}

// A shape and a dtype are spelt out even at their defaults, which a spec, a size or the device may replace.
bool goes_without_saying(const Axis& axis, const Case& c) {
  const bool is_always_said = (axis.is_shape && axis.follows.empty()) || axis.name == "dtype";
  return !is_always_said && axis.is_implied(c);
}

}  // namespace

std::vector<AxisValue> Axis::parse(std::string_view text, std::string_view folder) const {
  std::string folded = to_lower(trim(text));
  std::ranges::replace(folded, '_', '-');
  if (const auto found = std::ranges::find(words, folded, &Word::text); found != words.end())
    return {found->value};
  if (kind == Kind::kBoolean && folded == "both") return {false, true};
  // "1,024" would otherwise run 1 and 24. A mask's rows may well start with a zero.
  const bool has_leading_zero = folded.size() > 1 && folded[0] == '0' && folded[1] >= '0' && folded[1] <= '9';
  if (has_leading_zero && (kind == Kind::kCount || kind == Kind::kReal || label == &Case::lengths)) {
    throw InputError(fmt::format(
        "{} has a leading zero; a comma separates values, so write 1024 or 1k for 1,024", in_quotes(text)));
  }
  if (read != nullptr) return {read(trim(text), folder)};
  if (kind != Kind::kCount) refuse_word(*this, text);
  if (const auto range = parse_count_range(text, 1, kLargestCount)) return doublings(*range);
  const bool is_word = !folded.empty() && folded.front() >= 'a' && folded.front() <= 'z';
  if (is_word && !words.empty()) {
    throw InputError(
        fmt::format("{} is neither a whole number nor '{}'", in_quotes(text), words.back().text));
  }
  return {parse_count(text, minimum, kLargestCount)};
}

std::string Axis::format(const AxisValue& value) const {
  if (const std::string_view text = spelling(*this, value); !text.empty()) return std::string(text);
  if (kind == Kind::kLabel) return printable(to_string(std::get<Label>(value)));
  if (kind == Kind::kReal) return fmt::format("{}", std::get<double>(value));
  return std::to_string(std::get<std::int64_t>(value));
}

AxisValue Axis::implied(const Case& c) const {
  return follows.empty() ? get(Case{}) : axis_named(follows).get(c);
}

std::string Axis::default_text() const {
  if (get == nullptr || name == "seq") return {};
  return follows.empty() ? text_of(Case{}) : std::string(follows);
}

std::span<const Axis> spec_axes() {
  static const std::vector<Axis> kAxes = declare_axes();
  return kAxes;
}

std::span<const Axis> case_axes() {
  return spec_axes().first(spec_axes().size() - kDerivingAxes);
}

const Axis& axis_named(std::string_view name) {
  const std::span<const Axis> axes = spec_axes();
  const auto found = std::ranges::find(axes, name, &Axis::name);
  if (found == axes.end()) throw std::out_of_range(fmt::format("no axis is named '{}'", name));
  return *found;
}

void validate_axes(const Case& c) {
  for (const Axis& axis : case_axes()) {
    if (axis.kind != Axis::Kind::kCount) continue;
    const std::int64_t count = std::get<std::int64_t>(axis.get(c));
    if ((count < axis.minimum || count > kLargestCount) && spelling(axis, count).empty())
      throw InputError(fmt::format("{} {} is out of range", axis.name, count));
  }
  if (c.scope != Scope::kLayer) return;
  const Case effective = canonical(c);
  for (const Axis& axis : case_axes()) {
    if (!axis.works_in_layer && !axis.is_implied(effective))
      throw InputError(fmt::format("scope layer does not take {} {}", axis.name, axis.text_of(c)));
  }
}

std::string flag_for(std::string_view key) {
  std::string flag = fmt::format("--{}", key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string_view to_string(Dtype dtype) {
  return info_of(dtype).name;
}

std::string_view to_string(CausalAlign align) {
  return spelling(axis_named("causal_align"), static_cast<std::int64_t>(align));
}

std::string_view to_string(Pass pass) {
  return spelling(axis_named("pass"), static_cast<std::int64_t>(pass));
}

std::string describe(const Case& c) {
  std::vector<std::string> parts;
  for (const Axis& axis : case_axes()) {
    if (goes_without_saying(axis, c)) continue;
    if (axis.kind == Axis::Kind::kBoolean) {
      parts.emplace_back(axis.name);
    } else if (axis.kind == Axis::Kind::kWord && axis.follows.empty()) {
      parts.push_back(axis.text_of(c));
    } else {
      parts.push_back(fmt::format("{} {}", axis.name, axis.text_of(c)));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string to_flags(const Case& c) {
  std::vector<std::string> parts;
  for (const Axis& axis : case_axes()) {
    // Requests are causal unless that is said.
    if (!goes_without_saying(axis, c) || (axis.name == "causal" && has_requests(c)))
      parts.push_back(fmt::format("{} {}", flag_for(axis.name), axis.text_of(c)));
  }
  return fmt::format("{}", fmt::join(parts, " "));
}

}  // namespace attnbench
