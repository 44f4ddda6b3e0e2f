#include "spec/pattern.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bitset>

#include "base/input_error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "spec/inputs.hpp"
#include "spec/lengths.hpp"
#include "spec/masks.hpp"
#include "spec/requests.hpp"

namespace attnbench {
namespace {

// Far from the streams of the inputs, which count up from 0.
enum Stream : std::uint64_t { kLengthsStream = std::uint64_t{1} << 40, kBlockMaskStream, kMaskStream };

constexpr std::array kPatternFields = {&Case::lengths, &Case::requests, &Case::block_mask, &Case::mask};

// A sweep holds all of its patterns at once. These come to 64 MiB and 512 MiB.
constexpr std::int64_t kMostSweepSequences = std::int64_t{1} << 24;
constexpr std::int64_t kMostSweepDrawnEntries = std::int64_t{1} << 32;

MaskShape shape_of(const Case& c, Label Case::*field) {
  if (field == &Case::mask) return {c.seq, c.seq_kv};
  return {(c.seq + kMaskBlock - 1) / kMaskBlock, (c.seq_kv + kMaskBlock - 1) / kMaskBlock, true};
}

void refuse_digest(Label request) {
  if (!is_digest(to_string(request))) return;
  throw InputError(fmt::format("{} is a hash from a result file, which does not hold the content",
                               in_quotes(to_string(request))));
}

Lengths lengths_for(const Case& c, const DrawnExtent& extent, std::uint64_t seed) {
  refuse_digest(c.lengths);
  const std::optional<CountRange> range = parse_length_range(to_string(c.lengths));
  if (!range) return parse_lengths(to_string(c.lengths));
  if (extent.tokens > 0) return draw_tokens(*range, extent.tokens, seed);
  if (extent.sequences > 0) return draw_sequences(*range, extent.sequences, seed);
  throw InputError("say how much to draw: give tokens, or batch for the number of sequences");
}

void pack(const Lengths& lengths, Case& c, PatternContent& content) {
  std::vector<std::int32_t> starts = {0};
  for (const std::int64_t length : lengths)
    starts.push_back(starts.back() + static_cast<std::int32_t>(length));
  c.batch = 1;
  c.seq = c.seq_kv = starts.back();
  c.lengths = label_of(lengths);
  if (c.lengths == Label::kNone) return;
  c.pattern.sequences = std::ssize(lengths);
  c.pattern.longest = c.pattern.longest_keys = std::ranges::max(lengths);
  content.lengths = intern(format_lengths(lengths));
  content.sequence_starts = std::move(starts);
}

void pack(std::span<const RequestRun> runs, Case& c, PatternContent& content) {
  std::vector<std::int32_t> queries = {0};
  std::vector<std::int32_t> keys = {0};
  for (const RequestRun& run : runs) {
    for (std::int64_t i = 0; i < run.count; ++i) {
      queries.push_back(queries.back() + static_cast<std::int32_t>(run.queries));
      keys.push_back(keys.back() + static_cast<std::int32_t>(run.keys));
    }
    c.pattern.sequences += run.count;
    c.pattern.longest = std::max(c.pattern.longest, run.queries);
    c.pattern.longest_keys = std::max(c.pattern.longest_keys, run.keys);
  }
  c.seq = queries.back();
  c.seq_kv = keys.back();
  content.requests = std::exchange(c.requests, label_of(runs));
  content.sequence_starts = std::move(queries);
  if (c.seq != c.seq_kv) content.kv_sequence_starts = std::move(keys);
}

// What the band and the query's own sequence leave.
KeyRange candidate_keys(const Case& c, std::int64_t query) {
  return is_packed(c) ? keys_in_reach(c, sequences_of(c), query) : c.keys_in_reach(query);
}

// Of a packed case without masks.
std::int64_t sum_over_sequences(const Case& c, std::int64_t (*count)(const Case&)) {
  const Sequences sequences = sequences_of(c);
  std::int64_t sum = 0;
  for (std::int64_t i = 0; i < sequences.size(); ++i) {
    if (sequences[i].queries.size() > 0) sum += count({alone(c, sequences[i])});
  }
  return sum;
}

// How many of `keys` the masks leave.
std::int64_t count_unmasked(const PatternContent& content, std::int64_t query, const KeyRange& keys) {
  if (keys.begin >= keys.end) return 0;
  const auto within_blocks = [&](std::int64_t begin, std::int64_t end) {
    return content.mask ? content.mask->bits.count(query, begin, end) : end - begin;
  };
  if (!content.block_mask) return within_blocks(keys.begin, keys.end);

  const BitMatrix& blocks = content.block_mask->bits;
  const auto in_block = [&](std::int64_t block) -> std::int64_t {
    if (!blocks.at(query / kMaskBlock, block)) return 0;
    return within_blocks(std::max(keys.begin, block * kMaskBlock),
                         std::min(keys.end, (block + 1) * kMaskBlock));
  };
  const std::int64_t first = keys.begin / kMaskBlock;
  const std::int64_t last = (keys.end - 1) / kMaskBlock;
  std::int64_t count = in_block(first) + (last > first ? in_block(last) : 0);
  if (!content.mask) return count + kMaskBlock * blocks.count(query / kMaskBlock, first + 1, last);
  for (std::int64_t block = first + 1; block < last; ++block) count += in_block(block);
  return count;
}

// The pairs that the masks leave.
std::int64_t count_pairs(const Case& c) {
  std::int64_t pairs = 0;
  for (std::int64_t query = 0; query < c.seq; ++query)
    pairs += count_unmasked(*c.pattern.content, query, candidate_keys(c, query));
  return pairs;
}

// The keys that some query sees through the masks.
std::int64_t count_keys(const Case& c) {
  const PatternContent& content = *c.pattern.content;
  std::vector<std::bitset<kMaskBlock>> seen(shape_of(c, &Case::block_mask).columns);
  // Under a block mask alone, a block's queries can be taken together, since their ranges adjoin.
  const std::int64_t step = content.mask ? 1 : kMaskBlock;
  for (std::int64_t query = 0; query < c.seq; query += step) {
    const std::int64_t end = candidate_keys(c, std::min(query + step, c.seq) - 1).end;
    for (std::int64_t key = candidate_keys(c, query).begin; key < end;) {
      const KeyRange keys = {key, std::min(end, (key / kMaskBlock + 1) * kMaskBlock)};
      std::bitset<kMaskBlock>& block = seen[key / kMaskBlock];
      if (!block.all() && count_unmasked(content, query, keys) > 0) {
        for (; key < keys.end; ++key) {
          if (!content.mask || content.mask->bits.at(query, key)) block.set(key % kMaskBlock);
        }
      }
      key = keys.end;
    }
  }
  std::size_t count = 0;
  for (const auto& block : seen) count += block.count();
  return static_cast<std::int64_t>(count);
}

bool answers_lengths(const Case& c, std::string_view request) {
  if (const std::optional<CountRange> range = parse_length_range(request)) {
    return c.lengths != Label::kNone && c.pattern.longest >= range->first && c.pattern.longest <= range->last;
  }
  const Lengths lengths = parse_lengths(request);
  return !has_requests(c) && label_of(lengths) == c.lengths &&
         (lengths.size() > 1 || lengths.front() == c.seq);
}

// Remembered, since every row of a stored run asks about the same file.
Label inputs_label(Label request) {
  if (input_kind(request) != InputKind::kFile) return request;
  static std::map<Label, Label> known;
  if (!known.contains(request)) known[request] = read_recording(request)->label;
  return known.at(request);
}

// Remembered likewise.
Label requests_label(Label request) {
  static std::map<Label, Label> known;
  if (!known.contains(request)) known[request] = label_of(parse_requests(to_string(request)));
  return known.at(request);
}

// Nothing for a mask of another shape. Remembered, since every row of a stored run asks about the same file.
std::optional<Label> label_at(Label request, const MaskShape& shape) {
  static std::map<std::pair<Label, MaskShape>, std::optional<Label>> known;
  const auto [entry, is_new] = known.try_emplace({request, shape});
  try {
    if (is_new) entry->second = label_of(make_mask(request, shape, 0));
  } catch (const InputError&) {
    return std::nullopt;
  }
  return entry->second;
}

}  // namespace

Case PatternResolver::resolve(Case requested, const DrawnExtent& extent) {
  Case c = std::move(requested);
  validate(c);
  if (has_pattern(c)) {
    const bool packed = is_packed(c);
    if (c.lengths != Label::kNone && c.seq != c.seq_kv)
      throw InputError("lengths: packed sequences attend to themselves, so seq_kv must equal seq");
    Case key{{.seq = packed ? 1 : c.seq,
              .seq_kv = packed ? 1 : c.seq_kv,
              .causal = c.causal,
              .causal_align = c.causal_align,
              .window = c.window,
              .chunk = c.chunk}};
    for (Label Case::*field : kPatternFields) key.*field = c.*field;
    const DrawnExtent drawn = parse_length_range(to_string(c.lengths)) ? extent : DrawnExtent();
    auto known = patterns_.find({key, drawn});
    if (known == patterns_.end())
      known = patterns_.emplace(std::pair(key, drawn), resolve_pattern(key, drawn)).first;

    const Case& resolved = known->second;
    for (Label Case::*field : kPatternFields) c.*field = resolved.*field;
    c.pattern = resolved.pattern;
    c.seq = resolved.seq;
    c.seq_kv = resolved.seq_kv;
    if (packed) c.batch = 1;
    validate(c);
  }
  if (input_kind(c) == InputKind::kFile) {
    c.recording.content = recording_for(c.inputs);
    with_context("inputs", [&] { require_fit(*c.recording, c); });
    c.inputs = c.recording->label;
  }
  return canonical(c);
}

Case PatternResolver::resolve_pattern(Case c, const DrawnExtent& extent) {
  auto content = std::make_shared<PatternContent>();
  content->seed = seed_;
  if (c.lengths != Label::kNone) {
    with_context("lengths",
                 [&] { pack(lengths_for(c, extent, derive_seed(seed_, kLengthsStream)), c, *content); });
  } else if (has_requests(c)) {
    with_context("requests", [&] { refuse_digest(c.requests); });
    pack(parse_requests(to_string(c.requests)), c, *content);
  }
  sequences_ += c.pattern.sequences;
  if (sequences_ > kMostSweepSequences) {
    throw InputError(fmt::format(
        "too many sequences: the most is {} over all of a sweep's lengths, requests, windows and masks",
        kMostSweepSequences));
  }
  const auto resolve_mask = [&](std::string_view axis, Label Case::*field) {
    auto mask = with_context(axis, [&] { return mask_for(c.*field, shape_of(c, field)); });
    c.*field = mask ? mask->label : Label::kNone;
    return mask;
  };
  content->block_mask = resolve_mask("block_mask", &Case::block_mask);
  content->mask = resolve_mask("mask", &Case::mask);
  if (!has_pattern(c)) return c;
  c.pattern.content = std::move(content);
  if (c.block_mask != Label::kNone || c.mask != Label::kNone) {
    c.pattern.pairs = count_pairs(c);
    c.pattern.keys = count_keys(c);
  } else {
    c.pattern.pairs = sum_over_sequences(c, visible_pairs);
    if (has_requests(c)) c.pattern.keys = sum_over_sequences(c, seen_keys);
  }
  return c;
}

std::shared_ptr<const Recording> PatternResolver::recording_for(Label request) {
  return with_context("inputs", [&] {
    refuse_digest(request);
    std::shared_ptr<const Recording>& recording = recordings_[request];
    if (!recording) recording = read_recording(request);
    return recording;
  });
}

std::shared_ptr<const MaskContent> PatternResolver::mask_for(Label request, const MaskShape& shape) {
  if (request == Label::kNone) return nullptr;
  refuse_digest(request);
  std::shared_ptr<const MaskContent>& mask = masks_[{request, shape}];
  if (!mask) {
    BitMatrix bits =
        make_mask(request, shape, derive_seed(seed_, shape.of_blocks ? kBlockMaskStream : kMaskStream));
    drawn_entries_ += density_of(request) ? shape.rows * shape.columns : 0;
    if (drawn_entries_ > kMostSweepDrawnEntries)
      throw InputError(
          fmt::format("too many entries to draw: the most is {} in a sweep", kMostSweepDrawnEntries));
    const Label label = label_of(bits);
    mask = std::make_shared<const MaskContent>(MaskContent{request, label, std::move(bits)});
  }
  return mask->label == Label::kNone ? nullptr : mask;
}

Case as_requested(Case resolved) {
  if (const auto recording = std::exchange(resolved.recording, {}).content)
    resolved.inputs = recording->request;
  const std::shared_ptr<const PatternContent> content = std::exchange(resolved.pattern, {}).content;
  if (!content) return resolved;
  resolved.lengths = content->lengths;
  resolved.requests = content->requests;
  if (content->block_mask) resolved.block_mask = content->block_mask->request;
  if (content->mask) resolved.mask = content->mask->request;
  return resolved;
}

bool has_label(const Case& c, Label Case::*field, Label wanted) {
  if (wanted == Label::kNone || is_digest(to_string(wanted))) return c.*field == wanted;
  if (field == &Case::inputs) return c.inputs == inputs_label(wanted);
  if (field == &Case::lengths) return answers_lengths(c, to_string(wanted));
  if (field == &Case::requests) return c.requests == requests_label(wanted);
  if (const std::optional<double> density = density_of(wanted)) {
    return gist_of(c.*field) == drawn_gist(*density, shape_of(c, field));
  }
  return c.*field == label_at(wanted, shape_of(c, field));
}

SeenKeys keys_seen_by(const Case& c, std::int64_t query) {
  if (!c.pattern.content) {
    const KeyRange band = c.keys_in_reach(query);
    return {band.begin, band.end, band.size()};
  }
  const PatternContent& content = *c.pattern.content;
  KeyRange keys = candidate_keys(c, query);
  const std::int64_t count = count_unmasked(content, query, keys);
  if (count == 0) return {keys.begin, keys.begin, 0};
  while (count_unmasked(content, query, {keys.begin, keys.begin + 1}) == 0) ++keys.begin;
  while (count_unmasked(content, query, {keys.end - 1, keys.end}) == 0) --keys.end;
  return {keys.begin, keys.end, count};
}

}  // namespace attnbench
