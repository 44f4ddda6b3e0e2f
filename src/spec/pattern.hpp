// From what `lengths`, `requests`, `block_mask`, `mask` and `inputs` ask for to what they come to.
//
// A spec sets these axes to requests, such as a density or a path. Resolving a case replaces each request
// with a label of its content, which is what identifies a row, and attaches the content itself.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "problem/sequences.hpp"
#include "spec/case.hpp"
#include "spec/masks.hpp"

namespace attnbench {

// As ATTNBENCH_MASK_BLOCK.
inline constexpr std::int64_t kMaskBlock = 128;

struct MaskContent {
  Label request;
  Label label;
  BitMatrix bits;
};

struct PatternContent {
  std::uint64_t seed = 0;
  Label lengths = Label::kNone;  // these two are written out
  Label requests = Label::kNone;
  std::vector<std::int32_t> sequence_starts;     // with the total at the end; empty unless packed
  std::vector<std::int32_t> kv_sequence_starts;  // empty where they equal those
  std::shared_ptr<const MaskContent> block_mask;
  std::shared_ptr<const MaskContent> mask;
};

// How many lengths to draw: enough for `tokens`, or else `sequences` of them.
struct DrawnExtent {
  std::int64_t tokens = 0;
  std::int64_t sequences = 0;

  auto operator<=>(const DrawnExtent&) const = default;
};

// Reads or draws each file, mask and set of lengths once, however many cases use it.
class PatternResolver {
 public:
  explicit PatternResolver(std::uint64_t seed) : seed_(seed) {}

  // The valid, canonical case. Lengths and requests replace its batch, seq and seq_kv. Throws InputError.
  Case resolve(Case requested, const DrawnExtent& extent = {});

  // Throws InputError.
  std::shared_ptr<const Recording> recording_for(Label request);

 private:
  // `c` holds nothing but what decides the pattern.
  Case resolve_pattern(Case c, const DrawnExtent& extent);
  std::shared_ptr<const MaskContent> mask_for(Label request, const MaskShape& shape);

  std::uint64_t seed_;
  std::map<std::pair<Label, MaskShape>, std::shared_ptr<const MaskContent>> masks_;
  std::map<std::pair<Case, DrawnExtent>, Case> patterns_;
  std::map<Label, std::shared_ptr<const Recording>> recordings_;
  std::int64_t sequences_ = 0;
  std::int64_t drawn_entries_ = 0;
};

// A case that resolves to `resolved` again, under the same seed.
Case as_requested(Case resolved);

// Whether `wanted` for the axis in `field` could have given this case. A draw counts under any seed.
bool has_label(const Case& c, Label Case::*field, Label wanted);

// Needs a resolved, packed case.
inline Sequences sequences_of(const Case& c) {
  return {c.pattern.content->sequence_starts, c.pattern.content->kv_sequence_starts};
}

// The keys that a query sees lie in [begin, end), and include the first and the last of those.
struct SeenKeys {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t count = 0;
};

// Needs a resolved case, not one read from a result file.
SeenKeys keys_seen_by(const Case& c, std::int64_t query);

}  // namespace attnbench
