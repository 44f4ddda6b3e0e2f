#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/problem.hpp"
#include "spec/label.hpp"

namespace attnbench {

enum class Scope { kAttention, kLayer };

// The `flush_mib` that stands for twice the device's L2.
inline constexpr std::int64_t kFlushAuto = -1;

struct PatternContent;

// What a case's lengths and masks come to (see pattern.hpp). It follows from the axes, so it never tells two
// cases apart.
struct Pattern {
  std::int64_t pairs = 0;      // visible in one head of one batch
  std::int64_t sequences = 0;  // 0 unless packed
  std::int64_t longest = 0;    // in queries
  std::int64_t longest_keys = 0;
  std::optional<std::int64_t> keys{};  // that some query sees, under masks and requests; older files lack it
  std::shared_ptr<const PatternContent> content{};  // null in a case read from a result file

  bool operator==(const Pattern& /*other*/) const { return true; }
  std::strong_ordering operator<=>(const Pattern& /*other*/) const { return std::strong_ordering::equal; }
};

struct Recording;

// The tensors of an `inputs` file (see inputs.hpp). The axis holds their hash, so they never tell two cases
// apart.
struct RecordingRef {
  std::shared_ptr<const Recording> content{};  // null without a file, and in a case read from a result file

  const Recording& operator*() const { return *content; }
  const Recording* operator->() const { return content.get(); }
  bool operator==(const RecordingRef& /*other*/) const { return true; }
  std::strong_ordering operator<=>(const RecordingRef& /*other*/) const {
    return std::strong_ordering::equal;
  }
};

// An attention, and how it is timed. With an implementation's name it is the identity of a result row.
struct Case : Attention {
  std::int64_t v_stride_mult = 1;
  std::int64_t flush_mib = kFlushAuto;
  Scope scope = Scope::kAttention;
  Label lengths = Label::kNone;   // a packed batch is one batch entry, whose seq and seq_kv are the total
  Label requests = Label::kNone;  // likewise, and each has a key length of its own
  Label block_mask = Label::kNone;
  Label mask = Label::kNone;
  Label inputs = Label::kNone;  // which is `normal`
  Pattern pattern{};
  RecordingRef recording{};
  std::optional<Dtype>
      plain_kv_dtype{};  // a `kv_dtype` other than e4m3, which is valid only if it is `dtype`

  auto operator<=>(const Case&) const = default;
};

// The layers of one kind in one model, which a case stands for.
struct ModelLayers {
  std::string model;
  std::int64_t tp = 1;
  std::string kind;
  std::int64_t layers = 0;
  std::int64_t model_layers = 0;  // of all kinds
  std::int64_t calls = 1;         // that each layer makes for the batch; the case is one of them
  std::int64_t group = 0;         // in a sweep, those with the same number make up one pass through the model
  double kv_cache_bytes = 0;

  bool operator==(const ModelLayers&) const = default;
};

// How a spec arrived at a case's shape. It labels rows and is no part of their identity.
struct CaseOrigin {
  std::string size;                   // the named size, or empty
  std::int64_t tokens = 0;            // what batch was derived from, or 0
  std::int64_t hidden = 0;            // what heads was derived from, or 0
  std::vector<ModelLayers> models{};  // several if their cases are equal

  bool operator==(const CaseOrigin&) const = default;
};

struct PlannedCase {
  Case problem;
  CaseOrigin origin;
};

std::string_view to_string(Dtype dtype);
std::string_view to_string(CausalAlign align);
std::string_view to_string(Pass pass);

inline bool has_requests(const Case& c) {
  return c.requests != Label::kNone;
}

inline bool is_packed(const Case& c) {
  return c.lengths != Label::kNone || has_requests(c);
}

inline bool has_pattern(const Case& c) {
  return is_packed(c) || c.block_mask != Label::kNone || c.mask != Label::kNone;
}

// The case as a materialised implementation stores it: with packed sequences padded to the longest.
Case padded(Case c);

// Resets the axes that have no effect on `c` to their defaults, so that equal problems compare equal.
Case canonical(Case c);

// Throws InputError unless the sizes are in range, kv_heads divides heads, and each tensor is under
// 2^56 bytes. Score counts (batch * heads * seq * seq_kv) are under 2^58 too, so their bytes fit int64.
void validate(const Case& c);

// Visible query-key pairs of one head of one batch, in constant time.
std::int64_t visible_pairs(const Case& c);

// How many keys some query sees. An upper bound for a masked case whose file does not say.
std::int64_t seen_keys(const Case& c);

// Over all heads and batches, for the case's pass and scope. Exact below 2^53.
double flops(const Case& c);

// One line for messages: "batch 2, heads 8, seq 129, head_dim 64, f16, causal".
std::string describe(const Case& c);

// The flags that select exactly this case: "--batch 2 --heads 8 --seq 129 ...".
std::string to_flags(const Case& c);

}  // namespace attnbench
