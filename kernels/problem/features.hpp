// What a problem requires of an implementation. Each implementation lists the features that it supports, so a
// new one is refused by all of them until it is added to their lists.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "problem/problem.hpp"

namespace attnbench {

// attnbench_feature bits.
using Features = uint64_t;

struct FeatureInfo {
  Features bit;
  std::string_view name;  // completes "does not support ..."
  bool (*is_required)(const Problem&);
};

constexpr bool has_gaps(const TensorView& view) {
  return view.tensor.batch_stride != view.heads * view.tokens * view.head_dim;
}

// All but the dtypes, which have their own table, and the device, which is no part of a problem.
inline constexpr auto kFeatureTable = std::to_array<FeatureInfo>({
    {ATTNBENCH_FEATURE_CAUSAL, "causal masks", [](const Problem& p) { return p.causal; }},
    {ATTNBENCH_FEATURE_WINDOW, "windows", [](const Problem& p) { return p.window > 0; }},
    {ATTNBENCH_FEATURE_UNEQUAL_LENGTHS, "unequal lengths",
     [](const Problem& p) { return p.seq != p.seq_kv; }},
    {ATTNBENCH_FEATURE_TOP_LEFT, "top-left alignment",
     [](const Problem& p) { return p.causal_align == CausalAlign::kTopLeft; }},
    {ATTNBENCH_FEATURE_GROUPED_HEADS, "grouped heads", [](const Problem& p) { return p.group() > 1; }},
    {ATTNBENCH_FEATURE_STRIDES, "layouts other than dense bshd",
     [](const Problem& p) {
       return p.layout != Layout::kBshd || has_gaps(p.k) || (!p.mla && has_gaps(p.v));
     }},
    {ATTNBENCH_FEATURE_DETERMINISTIC, "deterministic results",
     [](const Problem& p) { return p.deterministic; }},
    {ATTNBENCH_FEATURE_LENGTHS, "packed sequences", [](const Problem& p) { return is_packed(p); }},
    {ATTNBENCH_FEATURE_BLOCK_MASK, "block masks", [](const Problem& p) { return p.block_mask != nullptr; }},
    {ATTNBENCH_FEATURE_MASK, "custom masks", [](const Problem& p) { return p.mask != nullptr; }},
    {ATTNBENCH_FEATURE_DROPOUT, "dropout", [](const Problem& p) { return has_dropout(p); }},
    {ATTNBENCH_FEATURE_SCALE, "a scale other than 1/sqrt(head_dim)",
     [](const Problem& p) { return p.softmax_scale() != p.default_scale(); }},
    {ATTNBENCH_FEATURE_KV_LENGTHS, "packed sequences with key lengths of their own",
     [](const Problem& p) { return p.kv_sequence_starts != nullptr; }},
    {ATTNBENCH_FEATURE_V_HEAD_DIM, "a v_head_dim other than head_dim",
     [](const Problem& p) { return p.value_dim() != p.head_dim; }},
    {ATTNBENCH_FEATURE_SOFTCAP, "a softcap", [](const Problem& p) { return p.softcap != 0; }},
    {ATTNBENCH_FEATURE_SINKS, "sinks", [](const Problem& p) { return p.sinks; }},
    {ATTNBENCH_FEATURE_CHUNK, "chunks", [](const Problem& p) { return p.chunk != 0; }},
    {ATTNBENCH_FEATURE_PAGES, "paged caches", [](const Problem& p) { return is_paged(p); }},
    {ATTNBENCH_FEATURE_MLA, "MLA", [](const Problem& p) { return p.mla; }},
    {ATTNBENCH_FEATURE_KV_E4M3, "K and V in e4m3", [](const Problem& p) { return p.quantised_kv; }},
});

inline Features required_features(const Problem& problem) {
  Features required = info_of(problem.dtype).feature;
  for (const FeatureInfo& feature : kFeatureTable) {
    if (feature.is_required(problem)) required |= feature.bit;
  }
  return required;
}

// The name of the first feature that the problem requires and `supported` lacks; empty if there is none.
inline std::string_view missing_feature(const Problem& problem, Features supported) {
  const Features missing = required_features(problem) & ~supported;
  if ((missing & info_of(problem.dtype).feature) != 0) return info_of(problem.dtype).name;
  for (const FeatureInfo& feature : kFeatureTable) {
    if ((missing & feature.bit) != 0) return feature.name;
  }
  return {};
}

// No implementation has a backward pass for these.
constexpr bool is_for_inference(const Attention& attention) {
  return is_paged(attention) || attention.mla || is_quantised(attention);
}

// What plug-in ABI 1 began with, for lists to build on. Nothing is ever added to it.
inline constexpr Features kBaseFeatures =
    ATTNBENCH_FEATURE_F16 | ATTNBENCH_FEATURE_BF16 | ATTNBENCH_FEATURE_F32 | ATTNBENCH_FEATURE_TF32 |
    ATTNBENCH_FEATURE_CAUSAL | ATTNBENCH_FEATURE_WINDOW | ATTNBENCH_FEATURE_UNEQUAL_LENGTHS |
    ATTNBENCH_FEATURE_TOP_LEFT | ATTNBENCH_FEATURE_GROUPED_HEADS | ATTNBENCH_FEATURE_STRIDES |
    ATTNBENCH_FEATURE_DETERMINISTIC | ATTNBENCH_FEATURE_LENGTHS | ATTNBENCH_FEATURE_BLOCK_MASK |
    ATTNBENCH_FEATURE_MASK | ATTNBENCH_FEATURE_DROPOUT;

// What libattnbench's kernels support. The other built-in implementations match them.
inline constexpr Features kLibraryFeatures =
    kBaseFeatures | ATTNBENCH_FEATURE_SCALE | ATTNBENCH_FEATURE_KV_LENGTHS | ATTNBENCH_FEATURE_V_HEAD_DIM |
    ATTNBENCH_FEATURE_SOFTCAP | ATTNBENCH_FEATURE_SINKS | ATTNBENCH_FEATURE_CHUNK | ATTNBENCH_FEATURE_PAGES |
    ATTNBENCH_FEATURE_MLA | ATTNBENCH_FEATURE_E4M3 | ATTNBENCH_FEATURE_KV_E4M3;

}  // namespace attnbench
