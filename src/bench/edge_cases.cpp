#include "bench/check_cases.hpp"

#include <string>
#include <type_traits>
#include <utility>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace attnbench {
namespace {

using Cost = EdgeCase::Cost;

Case shape(int64_t batch, int64_t heads, int64_t seq, int64_t seq_kv, int64_t head_dim = 64) {
  return {{.batch = batch,
           .heads = heads,
           .kv_heads = heads,
           .seq = seq,
           .seq_kv = seq_kv,
           .head_dim = head_dim}};
}

Case causal(Case c, int64_t window = 0, CausalAlign align = CausalAlign::kBottomRight) {
  c.causal = true;
  c.window = window;
  c.causal_align = align;
  return c;
}

Case strided_v(Case c) {
  c.v_stride_mult = 3;
  return c;
}

Case with(Label Case::*axis, std::string_view request, Case c) {
  c.*axis = intern(request);
  return c;
}

Case packed(std::string_view lengths, int64_t heads = 2, int64_t head_dim = 64) {
  return with(&Case::lengths, lengths, shape(1, heads, 1, 1, head_dim));
}

Case served(std::string_view requests, int64_t heads = 2, int64_t head_dim = 64) {
  return with(&Case::requests, requests, shape(1, heads, 1, 1, head_dim));
}

template <typename Field>
Case with(Field Attention::*axis, std::type_identity_t<Field> value, Case c) {
  c.*axis = value;
  return c;
}

Case sharing_keys(Case c) {
  c.kv_heads = c.heads / 2;
  return c;
}

Case grouped(int64_t kv_heads, Case c) {
  c.kv_heads = kv_heads;
  return c;
}

Case paged(int64_t page_size, const Case& c) {
  return with(&Case::page_size, page_size, c);
}

Case latent(int64_t v_head_dim, const Case& c) {
  return with(&Case::mla, true, with(&Case::v_head_dim, v_head_dim, c));
}

// As DeepSeek decodes.
Case latent_decode(std::string_view requests, int64_t heads) {
  return latent(512, grouped(1, causal(served(requests, heads, 576))));
}

Case e4m3_cache(const Case& c) {
  return with(&Case::quantised_kv, true, c);
}

Case with_all_options(Case c) {
  c.softcap = 3;
  c.sinks = true;
  c.chunk = 80;
  return c;
}

constexpr Distribution constant(float value) {
  return {.mean = value, .deviation = 0};
}

EdgeCase on_normal_inputs(std::string_view name, std::vector<Case> shapes, Cost cost = Cost::kSmall) {
  EdgeCase edge;
  edge.name = name;
  edge.shapes = std::move(shapes);
  edge.cost = cost;
  return edge;
}

// With Q = 0 each output row is the mean of the key numbers that it sees.
EdgeCase probe(std::string_view name, const Case& c, std::vector<double> means) {
  EdgeCase edge = on_normal_inputs(name, {c});
  edge.inputs = {.name = "probe", .q = constant(0), .numbered_v = true, .expected_o = std::move(means)};
  edge.forward_only = true;
  return edge;
}

EdgeCase extreme_scores(std::string_view name, float key_sign) {
  constexpr float kLarge = 133120;
  EdgeCase edge = on_normal_inputs(name, {shape(1, 1, 1, 1)});
  edge.inputs = {.name = "constant",
                 .q = constant(kLarge),
                 .k = constant(key_sign * kLarge),
                 .v = constant(kLarge),
                 .expected_o = {kLarge}};
  edge.dtypes = {Dtype::kBf16};
  edge.forward_only = edge.binds_only_fused = true;
  return edge;
}

// Each score is 96 * 96 * 64 / 8, which is past the largest f16.
EdgeCase f16_overflow() {
  EdgeCase edge = probe("f16-overflow", shape(1, 1, 2, 2), {1.5, 1.5});
  edge.inputs.q = edge.inputs.k = constant(96);
  edge.dtypes = {Dtype::kF16};
  edge.binds_only_fused = true;
  return edge;
}

// A row's running maximum jumps from tile to tile. Scores stored in 16 bits are too coarse for this.
EdgeCase peaked_scores() {
  EdgeCase edge =
      on_normal_inputs("peaked-scores", {shape(1, 2, 200, 700), causal(shape(1, 2, 520, 520, 128))});
  edge.inputs = {.name = "wide normal", .q = {.deviation = 3}, .k = {.deviation = 3}};
  edge.dtypes = {Dtype::kF16, Dtype::kBf16};
  edge.binds_only_fused = true;
  return edge;
}

EdgeCase strided_k() {
  EdgeCase edge = on_normal_inputs("strided-k", {shape(2, 2, 129, 129)});
  edge.k_stride_mult = 3;
  return edge;
}

EdgeCase odd_head_sizes() {
  std::vector<Case> shapes;
  for (const int64_t head_dim : {63, 72, 80, 96}) shapes.push_back(causal(shape(1, 1, 129, 129, head_dim)));
  return on_normal_inputs("odd-head-sizes", std::move(shapes));
}

EdgeCase last_key() {
  EdgeCase edge = on_normal_inputs("last-key", {shape(1, 1, 65, 16385)}, Cost::kLarge);
  edge.dtypes = {Dtype::kBf16};
  return edge;
}

// Decodes beside prefills, with lengths on and next to tile edges.
EdgeCase mixed_requests() {
  return on_normal_inputs("mixed-requests",
                          {sharing_keys(causal(served("3q1s129_q130_2q4s256_q70s300", 4, 128))),
                           causal(served("q1s200_q129s257_q1_9q2s33"), 40), served("q3s127_q65s128")});
}

// Empty sequences first, last and in a row; many sequences in one tile; ends on and next to tile edges.
EdgeCase ragged() {
  return on_normal_inputs("ragged", {packed("0+130+0+0+1+70+0"), causal(packed("40x3+128+127+129+8", 2, 128)),
                                     sharing_keys(causal(packed("128+256+1+63", 4), 40))});
}

// Each mask has a row and a column with no block, and a last block that is cut short.
EdgeCase empty_blocks() {
  return on_normal_inputs(
      "empty-blocks", {with(&Case::block_mask, "1001/0000/0101", shape(2, 1, 300, 400, 128)),
                       with(&Case::block_mask, "010/100/110", sharing_keys(causal(shape(1, 2, 290, 290))))});
}

// The second mask is so sparse that most rows are empty in most tiles.
EdgeCase scattered_mask() {
  return on_normal_inputs("scattered-mask", {with(&Case::mask, "0.5", causal(shape(2, 2, 131, 203))),
                                             with(&Case::mask, "0.02", shape(1, 2, 150, 333, 128))});
}

EdgeCase dropout() {
  return on_normal_inputs("dropout", {with(&Case::dropout, 0.1, sharing_keys(shape(2, 4, 129, 150, 128))),
                                      with(&Case::dropout, 0.5, causal(shape(1, 2, 200, 200)))});
}

EdgeCase all_patterns() {
  const Case masked =
      with(&Case::mask, "0.7", with(&Case::block_mask, "110/110/001", packed("90+0+150+100", 4)));
  return on_normal_inputs("all-patterns", {with(&Case::dropout, 0.25, sharing_keys(causal(masked, 120)))});
}

// The sink's logit is 0, so it weighs as much as the one key that the last query sees. The others see none.
EdgeCase sink_weight() {
  EdgeCase edge = probe("sink-weight", with(&Case::sinks, true, causal(shape(1, 1, 3, 1))), {0, 0, 0.5});
  edge.inputs.sinks = constant(0);
  return edge;
}

// The first has queries that see no key. The second's keys are split, and the sink must join only once.
EdgeCase sinks() {
  return on_normal_inputs("sinks", {with(&Case::sinks, true, sharing_keys(causal(shape(2, 4, 150, 130), 40))),
                                    with(&Case::sinks, true, sharing_keys(shape(2, 4, 2, 1500)))});
}

// A cap that bends ordinary scores, and one as models have it.
EdgeCase softcap() {
  return on_normal_inputs("softcap", {with(&Case::softcap, 1.5, causal(shape(1, 2, 200, 200))),
                                      with(&Case::softcap, 50, sharing_keys(shape(1, 2, 70, 300, 128)))});
}

// Chunks that end inside tiles, that start before the first query's diagonal, and that start anew in each
// sequence.
EdgeCase chunks() {
  return on_normal_inputs("chunks", {with(&Case::chunk, 100, causal(shape(1, 2, 330, 330))),
                                     with(&Case::chunk, 64, shape(2, 1, 70, 300)),
                                     with(&Case::chunk, 48, causal(packed("130+0+47+100")))});
}

EdgeCase two_head_sizes() {
  return on_normal_inputs("two-head-sizes",
                          {with(&Case::v_head_dim, 128, causal(shape(1, 2, 140, 140, 192))),
                           with(&Case::v_head_dim, 128, sharing_keys(shape(2, 2, 33, 150)))});
}

EdgeCase all_options() {
  Case c = with(&Case::dropout, 0.1, sharing_keys(causal(packed("90+0+150", 4, 96), 70)));
  c.v_head_dim = 64;
  return on_normal_inputs("all-options", {with_all_options(c)});
}

// Caches that end on, before and after the end of a page, and that are shorter than one.
EdgeCase page_sizes() {
  std::vector<Case> shapes;
  for (const int64_t page_size : {1, 2, 3, 16, 48, 256}) {
    shapes.push_back(paged(page_size, sharing_keys(causal(served("q1s96_q1s257_q70s143_q1_2q4s47", 4,
                                                                 page_size % 3 == 1 ? 128 : 64)))));
  }
  return on_normal_inputs("page-sizes", std::move(shapes));
}

// Dense batches and empty sequences in pages, and pages whose heads or tokens lie apart.
EdgeCase paged_layouts() {
  return on_normal_inputs(
      "paged-layouts",
      {paged(16, with(&Case::layout, Layout::kBhsd, grouped(2, causal(shape(3, 6, 2, 150))))),
       paged(64, strided_v(shape(2, 1, 130, 70, 256))), paged(5, causal(packed("0+130+0+1+70+0", 2, 72)))});
}

// A window or a chunk begins within a page, and hides whole ones.
EdgeCase paged_options() {
  return on_normal_inputs(
      "paged-options",
      {paged(16, grouped(1, causal(served("q1s300_q90s200_q3s41", 7, 128), 37))),
       paged(48, with_all_options(grouped(2, causal(served("q1s300_q90s200_q3s41", 10), 70)))),
       paged(3, with(&Case::v_head_dim, 128, served("q2s100_q40s65", 2, 192)))});
}

// Long requests are split, and their sinks must join only once. On a GPU there are more requests than
// multiprocessors, and prefills with more tiles.
EdgeCase split_requests() {
  const Case c = grouped(1, causal(served("q1s9000_3q1s40_q4s2500", 4, 128)));
  EdgeCase edge =
      on_normal_inputs("split-requests", {paged(16, c), paged(1, with(&Case::sinks, true, c))}, Cost::kLarge);
  edge.gpu_shapes = {paged(16, grouped(2, causal(served("300q1s100_q1s70000_q700s3000_20q3s1500", 8, 128)))),
                     paged(256, grouped(4, causal(served("3q1100_q600s5000_q1s5000", 16, 128), 2000)))};
  return edge;
}

// A cache of over 2^31 elements and 4 GiB, whose pages lie all over it.
EdgeCase page_overflow() {
  return on_normal_inputs("page-overflow", {paged(16, causal(served("32q1s16k_q130s16k", 32, 128)))},
                          Cost::kHuge);
}

// V as a part of K, and as all of it.
EdgeCase shared_values() {
  return on_normal_inputs(
      "mla",
      {latent(64, sharing_keys(causal(shape(2, 4, 70, 150, 96)))), latent(128, shape(1, 2, 3, 300, 128)),
       paged(16, latent(128, with_all_options(grouped(1, causal(served("q1s300_q40s90", 5, 192))))))});
}

EdgeCase latent_decodes() {
  EdgeCase edge = on_normal_inputs(
      "mla-decode", {latent(512, grouped(1, shape(2, 16, 1, 130, 576))),
                     paged(64, latent_decode("q1s64_q2s129_q3s191_q4", 16)),
                     paged(3, with_all_options(causal(latent_decode("q1s300_q4s90", 24), 70)))});
  edge.gpu_shapes = {paged(64, latent_decode("q1s20000_150q1s200_q2s4097", 16)),
                     paged(16, latent_decode("q1s5000_q4s1000_q3s65_q2s2048", 128)),
                     paged(1, latent_decode("3q2s700", 64)), latent_decode("q1s9000_q4s333", 32)};
  edge.dtypes = {Dtype::kF16, Dtype::kBf16};
  return edge;
}

EdgeCase e4m3_caches() {
  const Case mixed = grouped(2, causal(served("q1s257_q70s143_q1_2q4s47", 8, 128)));
  EdgeCase edge = on_normal_inputs(
      "fp8-cache",
      {e4m3_cache(sharing_keys(causal(shape(2, 4, 130, 200)))), e4m3_cache(mixed),
       e4m3_cache(paged(16, mixed)),
       e4m3_cache(paged(3, with_all_options(grouped(2, causal(served("q1s300_q90s200", 6, 256), 70))))),
       e4m3_cache(latent(64, shape(2, 2, 3, 150, 96))),
       e4m3_cache(paged(64, latent_decode("q1s64_q4s129", 16)))});
  edge.gpu_shapes = {
      e4m3_cache(paged(16, grouped(2, causal(served("200q1s100_q1s40000_q300s2000", 8, 128))))),
      e4m3_cache(paged(64, latent_decode("q1s9000_q2s700", 128)))};
  return edge;
}

// FP8 tensor cores keep about 14 bits of a sum, and e4m3 holds no weight far below a row's largest. Both lose
// little on a V whose mean is 0. The shapes for a GPU have enough queries that no kernel splits their keys.
EdgeCase on_128k_keys(std::string_view name, const ScoreShift& shift) {
  constexpr int64_t kKeys = 131072;
  EdgeCase edge = on_normal_inputs(name, {shape(1, 1, 8, kKeys)}, Cost::kLarge);
  for (const int64_t head_dim : {64, 128, 256})
    edge.gpu_shapes.push_back(grouped(1, shape(1, 24, 1024, kKeys, head_dim)));
  edge.inputs = {.name = "positive", .v = {.mean = 4}, .shift = shift};
  edge.dtypes = {Dtype::kE4m3};
  edge.binds_only_fused = true;
  return edge;
}

}  // namespace

const std::vector<EdgeCase>& edge_cases() {
  static const std::vector<EdgeCase> kAll = {
      probe("empty-rows", causal(shape(1, 1, 5, 2)), {0, 0, 0, 1, 1.5}),
      probe("bottom-right", causal(shape(1, 1, 2, 5)), {2.5, 3}),
      probe("top-left", causal(shape(1, 1, 2, 5), 0, CausalAlign::kTopLeft), {1, 1.5}),
      probe("window-edge", causal(shape(1, 1, 4, 4), 2), {1, 1.5, 2.5, 3.5}),
      on_normal_inputs("empty-tiles", {causal(shape(1, 2, 400, 70)), causal(shape(1, 2, 70, 400), 9)}),
      on_normal_inputs("strided-v", {strided_v(shape(2, 2, 129, 129))}),
      strided_k(),
      on_normal_inputs("second-batch", {shape(2, 2, 2, 2)}),
      odd_head_sizes(),
      on_normal_inputs("scale", {with(&Case::scale, 1, causal(shape(1, 2, 200, 200))),
                                 with(&Case::scale, 0.02, shape(2, 2, 3, 700, 128))}),
      extreme_scores("extreme-scores", 1),
      extreme_scores("extreme-negative-scores", -1),
      f16_overflow(),
      peaked_scores(),
      probe("sequence-edge", packed("2+0+3", 1), {1.5, 1.5, 4, 4, 4}),
      probe("hidden-rows", with(&Case::mask, "101/000/011", shape(1, 1, 3, 3)), {2, 0, 2.5}),
      on_normal_inputs("all-hidden", {with(&Case::block_mask, "00/00", shape(1, 2, 130, 130))}),
      ragged(),
      empty_blocks(),
      scattered_mask(),
      dropout(),
      all_patterns(),
      probe("chunk-edge", with(&Case::chunk, 2, causal(shape(1, 1, 4, 5))), {1.5, 3, 3.5, 5}),
      sink_weight(),
      sinks(),
      softcap(),
      chunks(),
      two_head_sizes(),
      all_options(),
      probe("request-edge", causal(served("q1s3_q2s4_q1", 1)), {2, 5, 5.5, 8}),
      mixed_requests(),
      probe("page-edge", paged(2, causal(served("q1s3_q1s5", 1))), {2, 6}),
      page_sizes(),
      paged_layouts(),
      paged_options(),
      split_requests(),
      shared_values(),
      latent_decodes(),
      e4m3_caches(),
      on_128k_keys("fp8-long-sum", {}),
      // The other keys have a seventh of the weight.
      on_128k_keys("fp8-first-key", {14, ScoreShift::Keys::kFirst}),
      last_key(),
      on_normal_inputs("grid-limits", {shape(65536, 1, 1, 1), shape(1, 65536, 1, 1), shape(256, 256, 1, 1)},
                       Cost::kLarge),
      // Over 2^31 scores, then over 2^31 elements in each tensor.
      on_normal_inputs("score-overflow", {shape(1, 33, 8192, 8192)}, Cost::kHuge),
      on_normal_inputs("offset-overflow", {shape(1025, 128, 128, 128, 128)}, Cost::kHuge),
      page_overflow(),
  };
  return kAll;
}

const EdgeCase& edge_case_named(std::string_view name) {
  std::vector<std::string> names;
  for (const EdgeCase& edge : edge_cases()) {
    if (edge.name == to_lower(name)) return edge;
    names.emplace_back(edge.name);
  }
  throw InputError(unknown_name("edge case", name, names));
}

}  // namespace attnbench
