#include "bench/check_cases.hpp"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "base/random.hpp"
#include "problem/features.hpp"
#include "spec/lengths.hpp"
#include "spec/pages.hpp"
#include "spec/pattern.hpp"
#include "spec/requests.hpp"

namespace attnbench {
namespace {

struct Span {
  int64_t first;
  int64_t last;
};

// A family of shapes that takes its own path through a kernel.
struct Family {
  Span seq;
  Span seq_kv;     // where it is not seq
  Span all_heads;  // batch * heads, roughly
  int64_t max_group;
  bool decodes = false;  // seq_kv is never seq
};

constexpr Family kTiny = {{1, 40}, {1, 40}, {1, 12}, 4};
constexpr Family kFewTiles = {{41, 700}, {1, 900}, {1, 24}, 8};
constexpr Family kLong = {{900, 4200}, {500, 5000}, {1, 8}, 4};
// More tiles than any card has multiprocessors, so that a persistent block runs several.
constexpr Family kManyTiles = {{60, 640}, {30, 640}, {300, 700}, 8};
constexpr Family kDecode = {{1, 16}, {300, 36000}, {1, 96}, 40, true};
constexpr std::array kFamilies = {kFewTiles, kManyTiles, kDecode, kFewTiles, kLong, kManyTiles, kTiny};

constexpr Family kSmallTiles = {{41, 280}, {1, 330}, {1, 4}, 3};
constexpr Family kSmallDecode = {{1, 8}, {100, 2100}, {1, 8}, 7, true};
constexpr std::array kSmallFamilies = {kSmallTiles, kTiny, kSmallTiles, kSmallDecode, kSmallTiles};

constexpr std::array kDtypes = {Dtype::kF16,  Dtype::kBf16, Dtype::kF16,
                                Dtype::kBf16, Dtype::kF32,  Dtype::kTf32};
constexpr std::array kPasses = {Pass::kFwd, Pass::kFwd, Pass::kBwd, Pass::kFwdBwd};
constexpr std::array<int64_t, 5> kCommonHeadDims = {64, 64, 128, 128, 256};
constexpr std::array kDropouts = {0.1, 0.25, 0.5};
constexpr std::array kScales = {0.01, 0.3, 1.0};
constexpr std::array kSoftcaps = {2.0, 30.0, 50.0};
constexpr std::array kDensities = {"0.3", "0.5", "0.8"};
constexpr std::array<int64_t, 8> kPageSizes = {1, 2, 3, 16, 16, 48, 64, 256};
constexpr std::array<int64_t, 6> kLatentHeads = {16, 16, 24, 32, 64, 128};
// head_dim and v_head_dim.
constexpr std::array<std::pair<int64_t, int64_t>, 4> kE4m3HeadDims = {
    {{64, 64}, {128, 128}, {192, 128}, {256, 256}}};
// With fewer, what a pattern leaves is too little for a stable relative error.
constexpr int64_t kFewestPatternKeys = 24;
constexpr int64_t kFewestPackedTokens = 40;
// Each entry is a draw on the host.
constexpr int64_t kMostMaskEntries = int64_t{1} << 19;

// Half of the lengths are within one of a tile's edge.
int64_t draw_length(const Span& span, Random& random) {
  const int64_t length = random.between(span.first, span.last);
  if (length < 64 || random.one_in(2)) return length;
  const int64_t tile = length >= 128 && random.one_in(2) ? 128 : 64;
  return length / tile * tile + random.between(-1, 1);
}

// Every second case takes the next of the 32 multiples of 8, in an order that spreads them out.
int64_t draw_head_dim(int64_t index, Random& random) {
  return index % 2 == 0 ? random.pick(kCommonHeadDims) : 8 * (1 + index / 2 * 13 % 32);
}

void draw_lengths(Case& c, const Family& family, Random& random) {
  c.seq = family.decodes && random.one_in(2) ? 1 : draw_length(family.seq, random);
  c.seq_kv = family.decodes || random.one_in(2) ? draw_length(family.seq_kv, random) : c.seq;
}

void draw_heads(Case& c, const Family& family, Random& random) {
  const int64_t group = random.one_in(family.decodes ? 4 : 2) ? 1 : random.between(2, family.max_group);
  const int64_t all_heads = random.between(family.all_heads.first, family.all_heads.last);
  const int64_t all_kv_heads = std::clamp<int64_t>(all_heads / group, 1, family.decodes ? 16 : all_heads);
  c.batch = random.between(1, std::min<int64_t>(all_kv_heads, 9));
  c.kv_heads = all_kv_heads / c.batch;
  c.heads = c.kv_heads * group;
}

void draw_mask(Case& c, Random& random) {
  c.causal = random.one_in(2);
  // Top-left hides nearly every key from a few queries, which tests little.
  const bool top_left = random.one_in(c.seq <= 16 ? 10 : 3);
  c.causal_align = top_left ? CausalAlign::kTopLeft : CausalAlign::kBottomRight;
  if (random.one_in(3)) {
    c.window = draw_length({1, random.one_in(3) ? 70 : std::max(c.seq, c.seq_kv)}, random);
  }
}

// Cuts the queries into sequences, some of them empty or tiny, and keeps the number of heads in all.
void draw_packing(Case& c, Random& random) {
  Lengths lengths;
  const int64_t count = random.between(2, 9);
  for (int64_t left = c.seq; std::ssize(lengths) < count; left -= lengths.back()) {
    const int64_t length = random.one_in(3) ? random.below(3) : draw_length({1, 2 * c.seq / count}, random);
    lengths.push_back(std::ssize(lengths) == count - 1 ? left : std::min(length, left));
  }
  c.lengths = intern(format_lengths(lengths));
  c.heads *= c.batch;
  c.kv_heads *= c.batch;
  c.seq_kv = c.seq;
}

// One of the four features, and each of the others by chance.
void draw_pattern(Case& c, Random& random) {
  const int64_t certain = random.below(4);
  const auto takes = [&](int64_t feature) { return feature == certain || random.one_in(5); };
  if (takes(0) && c.seq >= kFewestPackedTokens) draw_packing(c, random);
  if (takes(1)) c.dropout = random.pick(kDropouts);
  if (takes(2)) c.block_mask = intern(random.pick(kDensities));
  if (takes(3) && c.seq * c.seq_kv <= kMostMaskEntries) c.mask = intern(random.pick(kDensities));
}

// dQ and dK are differences of nearly equal terms when a row sees very few keys. Over a handful of such rows
// they can be tiny by chance, or zero on paper, and then a right kernel's rounding looks like an error.
void condition_gradients(Case& c) {
  c.seq_kv = std::max<int64_t>(c.seq_kv, 2);
  if (std::min(c.seq, c.seq_kv) < 8 && c.batch * c.kv_heads < 4) {
    c.batch = (4 + c.kv_heads - 1) / c.kv_heads;
  }
}

// One of the four options, and each of the others by chance.
void draw_model_options(Case& c, Random& random) {
  const int64_t certain = random.below(4);
  const auto takes = [&](int64_t option) { return option == certain || random.one_in(3); };
  if (takes(0)) c.v_head_dim = 8 * random.between(1, 32);
  if (takes(1)) c.softcap = random.pick(kSoftcaps);
  c.sinks = takes(2);
  if (takes(3) && c.seq_kv >= 2 * kFewestPatternKeys)
    c.chunk = draw_length({kFewestPatternKeys, c.seq_kv / 2}, random);
}

// The case's own lengths, between shorter requests.
void draw_requests(Case& c, Random& random) {
  const RequestRun own = {1, std::min(c.seq, c.seq_kv), c.seq_kv};
  std::vector<RequestRun> runs(random.between(2, 4));
  for (RequestRun& run : runs) {
    run.keys = draw_length({kFewestPatternKeys, own.keys}, random);
    run.queries = random.one_in(2) ? 1 : random.between(1, std::min(own.queries, run.keys));
  }
  runs[random.below(std::ssize(runs))] = own;
  c.requests = intern(format_requests(runs));
  c.heads *= c.batch;
  c.kv_heads *= c.batch;
}

// DeepSeek's decode: a few queries, and many heads that share one latent.
void draw_latent_decode(Case& c, bool small, Random& random) {
  c.head_dim = 576;
  c.v_head_dim = 512;
  c.batch = random.between(1, small ? 2 : 9);
  c.heads = small ? kLatentHeads.front() : random.pick(kLatentHeads);
  c.kv_heads = 1;
  c.seq = random.between(1, 4);
  c.seq_kv = draw_length({kFewestPatternKeys, small ? 300 : 9000}, random);
  c.lengths = c.requests = Label::kNone;
  if (random.one_in(2)) return;
  c.batch = 1;
  draw_requests(c, random);
}

// Pages, MLA or a cache in e4m3, and each of the others by chance.
void draw_cache(Case& c, bool small, Random& random) {
  const int64_t certain = random.below(5);
  c.dropout = 0;
  c.block_mask = c.mask = Label::kNone;
  if (random.one_in(2) && !is_packed(c) && c.seq_kv >= kFewestPatternKeys) draw_requests(c, random);
  if (random.one_in(3)) draw_model_options(c, random);
  if (certain < 3 || random.one_in(2)) c.page_size = random.pick(kPageSizes);
  c.mla = certain == 3 || random.one_in(6);
  if (c.mla) c.v_head_dim = 8 * random.between(1, c.head_dim / 8);
  if (c.mla && element_bytes(c.dtype) == 2 && random.one_in(2)) draw_latent_decode(c, small, random);
  c.quantised_kv = element_bytes(c.dtype) == 2 && (certain == 4 || random.one_in(4));
}

// Mostly what FP8 kernels take, which is less than what the other dtypes' do.
void fit_to_e4m3(Case& c, Random& random) {
  if (random.one_in(8)) return;
  if (!random.one_in(4)) std::tie(c.head_dim, c.v_head_dim) = random.pick(kE4m3HeadDims);
  c.dropout = c.softcap = 0;
  c.block_mask = c.mask = Label::kNone;
  c.sinks = false;
}

// Rows in e4m3 are then aligned as those of multiples of 8 are in 16 bits.
void round_head_dims(Case& c) {
  for (int64_t* channels : {&c.head_dim, &c.v_head_dim}) *channels = (*channels + 15) / 16 * 16;
}

void draw_inference(Case& c, bool may_change_dtype, bool small, Random& random) {
  if (may_change_dtype && random.one_in(8)) c.dtype = Dtype::kE4m3;
  if (c.dtype == Dtype::kE4m3) fit_to_e4m3(c, random);
  if (random.one_in(c.dtype == Dtype::kE4m3 ? 12 : 3)) draw_cache(c, small, random);
  if (is_quantised(c)) round_head_dims(c);
}

// It does not depend on how many are asked for.
Case random_case(const CheckSelection& selection, int64_t index) {
  Random random(derive_seed(selection.seed, index));
  const bool small = selection.small || selection.device == DeviceKind::kCpu;
  const Family& family = small ? kSmallFamilies.at(index % kSmallFamilies.size())  //
                               : kFamilies.at(index % kFamilies.size());
  Case c;
  c.head_dim = draw_head_dim(index, random);
  draw_lengths(c, family, random);
  draw_heads(c, family, random);
  draw_mask(c, random);
  c.dtype = selection.dtypes.empty() ? random.pick(kDtypes) : random.pick(selection.dtypes);
  c.pass = selection.passes.empty() ? random.pick(kPasses) : random.pick(selection.passes);
  if (c.dtype == Dtype::kE4m3 && selection.passes.empty()) c.pass = Pass::kFwd;
  c.layout = random.one_in(3) ? Layout::kBhsd : Layout::kBshd;
  c.v_stride_mult = random.one_in(4) ? random.between(2, 3) : 1;
  c.deterministic = random.one_in(3);
  if (has_backward(c)) condition_gradients(c);
  if (random.one_in(4) && c.seq_kv >= kFewestPatternKeys) draw_pattern(c, random);
  if (random.one_in(10)) c.scale = random.pick(kScales);
  if (random.one_in(6)) draw_model_options(c, random);
  if (random.one_in(10) && !has_pattern(c) && !has_dropout(c) && c.seq_kv >= kFewestPatternKeys)
    draw_requests(c, random);
  if (!has_backward(c)) draw_inference(c, selection.dtypes.empty(), small, random);
  return PatternResolver(selection.seed).resolve(c);
}

using Cost = EdgeCase::Cost;

bool is_selected(const EdgeCase& edge, const CheckSelection& selection) {
  if (!selection.edge.empty()) return &edge == &edge_case_named(selection.edge);
  if (selection.small) return edge.cost == Cost::kSmall;
  return edge.cost != Cost::kHuge || selection.device != DeviceKind::kCpu;
}

std::vector<Dtype> dtypes_for(const EdgeCase& edge, const Case& shape, bool only_on_gpu,
                              const CheckSelection& selection) {
  std::vector<Dtype> dtypes = selection.dtypes;
  if (dtypes.empty()) std::ranges::transform(kDtypeTable, std::back_inserter(dtypes), &DtypeInfo::dtype);
  if (!edge.dtypes.empty()) {
    std::erase_if(
        dtypes, [&](Dtype dtype) { return std::count(edge.dtypes.begin(), edge.dtypes.end(), dtype) == 0; });
  }
  if (shape.quantised_kv) std::erase_if(dtypes, [](Dtype dtype) { return element_bytes(dtype) != 2; });
  const bool costly =
      selection.device == DeviceKind::kCpu ? edge.cost != Cost::kSmall : edge.cost == Cost::kHuge;
  if ((costly || only_on_gpu) && !dtypes.empty()) return {dtypes.front()};
  return dtypes;
}

std::vector<Pass> passes_for(const EdgeCase& edge, const CheckSelection& selection) {
  std::vector<Pass> passes = selection.passes;
  if (passes.empty()) passes = {Pass::kFwd, Pass::kBwd};  // `bwd` has its O checked too
  if (edge.forward_only) std::erase_if(passes, [](Pass pass) { return pass != Pass::kFwd; });
  return passes;
}

void add_edge_case(std::vector<CheckCase>& cases, const EdgeCase& edge, const CheckSelection& selection) {
  PatternResolver patterns(selection.seed);
  const auto add = [&](Case c, bool only_on_gpu) {
    for (const Dtype dtype : dtypes_for(edge, c, only_on_gpu, selection)) {
      for (const Pass pass : passes_for(edge, selection)) {
        c.dtype = dtype;
        c.pass = pass;
        if (has_backward(c) && is_for_inference(c)) continue;
        cases.push_back({patterns.resolve(c), std::string(edge.name)});
      }
    }
  };
  for (const Case& c : edge.shapes) add(c, false);
  if (selection.small || selection.device == DeviceKind::kCpu) return;
  for (const Case& c : edge.gpu_shapes) add(c, true);
}

bool ends_within_a_page(const Case& c) {
  if (!is_paged(c)) return false;
  for (int64_t sequence = 0; sequence < sequence_count(c); ++sequence) {
    if (keys_of(c, sequence).tokens.size() % c.page_size != 0) return true;
  }
  return false;
}

}  // namespace

std::vector<CheckCase> check_cases(const CheckSelection& selection) {
  std::vector<CheckCase> cases;
  for (const EdgeCase& edge : edge_cases()) {
    if (is_selected(edge, selection)) add_edge_case(cases, edge, selection);
  }
  if (!selection.edge.empty()) return cases;
  for (int64_t index = 0; index < selection.random_count; ++index) {
    cases.push_back({.problem = random_case(selection, index)});
  }
  return cases;
}

bool is_known_limit(std::string_view edge, std::string_view impl) {
  return !edge.empty() && edge_case_named(edge).binds_only_fused && impl != "fused" &&
         !impl.starts_with("fused:");
}

bool is_known_limit(const CheckCase& c, std::string_view impl, std::string_view reason) {
  return is_known_limit(c.edge, impl) ||
         (impl == "cudnn" && reason.starts_with("O: not finite") && ends_within_a_page(c.problem));
}

}  // namespace attnbench
