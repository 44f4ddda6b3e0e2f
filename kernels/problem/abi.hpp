// A Problem to and from the two C structs: attnbench_params (the kernel API) and attnbench_problem
// (plug-ins).
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "attnbench/attention.h"
#include "attnbench/plugin.h"
#include "problem/problem.hpp"
#include "problem/stored_rows.hpp"

namespace attnbench {

// A size-prefixed struct as this release declares it, whatever the size of the caller's. Null gives all
// zeros.
template <class Struct>
Struct read_prefixed(const Struct* given) {
  Struct known{};
  if (given != nullptr) std::memcpy(&known, given, std::min(given->struct_bytes, sizeof(Struct)));
  return known;
}

// Whether the caller's struct sets a field that this release does not have.
template <class Struct>
bool sets_newer_field(const Struct* given) {
  if (given == nullptr || given->struct_bytes <= sizeof(Struct)) return false;
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  return std::any_of(bytes + sizeof(Struct), bytes + given->struct_bytes,
                     [](unsigned char byte) { return byte != 0; });
}

constexpr attnbench_pattern abi_pattern(const Problem& problem) {
  return {problem.sequence_starts, problem.sequences,   problem.block_mask, problem.mask,
          problem.dropout,         problem.dropout_seed};
}

// One of the two structs, together with the options to which it points.
template <class Abi>
class AbiProblem {
 public:
  // The problem's variant must end in a zero byte, and outlive this.
  explicit AbiProblem(const Problem& problem) {
    options_.kv_sequence_starts = problem.kv_sequence_starts;
    options_.v_head_dim = problem.v_head_dim;
    options_.chunk = problem.chunk;
    options_.softcap = problem.softcap;
    options_.sinks = static_cast<const float*>(problem.sink_logits.tensor.data);
    options_.d_sinks = static_cast<float*>(problem.d_sinks.tensor.data);
    if (is_paged(problem)) {
      const PageTable& table = problem.page_table;
      options_.paging = {problem.page_size, problem.k.batch, table.entries,
                         table.width,       table.stride,    table.lengths};
    }
    options_.mla = problem.mla ? 1 : 0;
    options_.kv_dtype = problem.quantised_kv ? ATTNBENCH_E4M3 : 0;
    options_.q_scale = problem.q_scale;
    options_.k_scale = problem.k_scale;
    options_.v_scale = problem.v_scale;

    abi_.batch = problem.batch;
    abi_.heads = problem.heads;
    abi_.kv_heads = problem.kv_heads;
    abi_.seq = problem.seq;
    abi_.seq_kv = problem.seq_kv;
    abi_.head_dim = problem.head_dim;
    abi_.window = problem.window;
    abi_.dtype = static_cast<int32_t>(problem.dtype);
    abi_.causal = problem.causal ? 1 : 0;
    abi_.causal_align = static_cast<int32_t>(problem.causal_align);
    abi_.deterministic = problem.deterministic ? 1 : 0;
    abi_.scale = problem.softmax_scale();
    abi_.q = problem.q.tensor;
    abi_.k = problem.k.tensor;
    abi_.v = problem.v.tensor;
    abi_.o = problem.o.tensor;
    abi_.d_o = problem.d_o.tensor;
    abi_.d_q = problem.d_q.tensor;
    abi_.d_k = problem.d_k.tensor;
    abi_.d_v = problem.d_v.tensor;
    abi_.pattern = abi_pattern(problem);
    abi_.options = &options_;
    if constexpr (std::is_same_v<Abi, attnbench_params>) {
      abi_.lse = problem.lse;
      options_.d_lse = problem.d_lse;
      options_.kv_starts = problem.kv_starts;
      options_.kv_lengths = problem.kv_lengths;
      options_.dropout_seed = problem.device_dropout_seed;
      abi_.variant = problem.variant.empty() ? nullptr : problem.variant.data();
    } else {
      abi_.pass = static_cast<int32_t>(problem.pass);
      abi_.layout = static_cast<int32_t>(problem.layout);
      abi_.longest_sequence = problem.longest_sequence;
      abi_.longest_kv_sequence = problem.longest_kv_sequence;
    }
  }
  AbiProblem(const AbiProblem&) = delete;
  AbiProblem& operator=(const AbiProblem&) = delete;

  Abi* get() { return &abi_; }

 private:
  attnbench_options options_{.struct_bytes = sizeof(attnbench_options)};
  Abi abi_{.struct_bytes = sizeof(Abi)};
};

// Checks nothing. attnbench_params names no pass or layout, so those keep their defaults.
template <class Abi>
Problem from_abi(const Abi& given) {
  const Abi abi = read_prefixed(&given);
  const attnbench_options options = read_prefixed(abi.options);
  Problem problem{{.batch = abi.batch,
                   .heads = abi.heads,
                   .kv_heads = abi.kv_heads,
                   .seq = abi.seq,
                   .seq_kv = abi.seq_kv,
                   .head_dim = abi.head_dim,
                   .dtype = static_cast<Dtype>(abi.dtype),
                   .causal = abi.causal != 0,
                   .causal_align = static_cast<CausalAlign>(abi.causal_align),
                   .window = abi.window,
                   .deterministic = abi.deterministic != 0,
                   .dropout = abi.pattern.dropout,
                   .scale = abi.scale,
                   .v_head_dim = options.v_head_dim,
                   .softcap = options.softcap,
                   .sinks = options.sinks != nullptr,
                   .chunk = options.chunk,
                   .page_size = options.paging.page_size,
                   .mla = options.mla != 0,
                   .quantised_kv = options.kv_dtype == ATTNBENCH_E4M3 && abi.dtype != ATTNBENCH_E4M3}};
  const attnbench_paging& paging = options.paging;
  problem.page_table = {paging.table, paging.table_width, paging.table_stride, paging.lengths};
  const auto by_query = [&](const attnbench_tensor& tensor) {
    return TensorView{tensor, problem.dtype, abi.batch, abi.heads, abi.seq, abi.head_dim};
  };
  const auto by_key = [&](const attnbench_tensor& tensor) {
    const bool paged = is_paged(problem);
    return TensorView{tensor,
                      problem.kv_dtype(),
                      paged ? paging.pages : abi.batch,
                      abi.kv_heads,
                      paged ? paging.page_size : abi.seq_kv,
                      abi.head_dim};
  };
  problem.q = by_query(abi.q);
  problem.k = by_key(abi.k);
  problem.v = by_key(abi.v);
  problem.o = by_query(abi.o);
  problem.d_o = by_query(abi.d_o);
  problem.d_q = by_query(abi.d_q);
  problem.d_k = by_key(abi.d_k);
  problem.d_v = by_key(abi.d_v);
  for (TensorView* view : {&problem.v, &problem.o, &problem.d_o, &problem.d_v})
    view->head_dim = problem.value_dim();
  if (problem.dtype == Dtype::kE4m3) problem.o.dtype = info_of(problem.dtype).output;
  problem.q_scale = options.q_scale;
  problem.k_scale = options.k_scale;
  problem.v_scale = options.v_scale;
  share_keys(problem);
  problem.sink_logits = sink_view(problem, const_cast<float*>(options.sinks));
  problem.d_sinks = sink_view(problem, options.d_sinks);
  problem.sequence_starts = abi.pattern.sequence_starts;
  problem.kv_sequence_starts = options.kv_sequence_starts;
  problem.sequences = abi.pattern.sequences;
  problem.block_mask = abi.pattern.block_mask;
  problem.mask = abi.pattern.mask;
  problem.dropout_seed = abi.pattern.dropout_seed;
  if constexpr (std::is_same_v<Abi, attnbench_params>) {
    problem.lse = abi.lse;
    problem.d_lse = options.d_lse;
    problem.kv_starts = options.kv_starts;
    problem.kv_lengths = options.kv_lengths;
    problem.device_dropout_seed = options.dropout_seed;
    if (abi.variant != nullptr) problem.variant = abi.variant;
  } else {
    problem.pass = static_cast<Pass>(abi.pass);
    problem.layout = static_cast<Layout>(abi.layout);
    problem.longest_sequence = abi.longest_sequence;
    problem.longest_kv_sequence = abi.longest_kv_sequence;
  }
  return problem;
}

}  // namespace attnbench
