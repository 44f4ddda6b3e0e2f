#pragma once

#include "bench/problem.hpp"

namespace attnbench {

// An attnbench_params or attnbench_problem with the fields that the two have in common. The rest are zero.
template <class Abi>
Abi common_abi_fields(const Problem& problem) {
  Abi abi{};
  abi.struct_bytes = sizeof(Abi);
  abi.batch = problem.batch;
  abi.heads = problem.heads;
  abi.kv_heads = problem.kv_heads;
  abi.seq = problem.seq;
  abi.seq_kv = problem.seq_kv;
  abi.head_dim = problem.head_dim;
  abi.window = problem.window;
  abi.dtype = problem.dtype;
  abi.causal = problem.causal ? 1 : 0;
  abi.causal_align = problem.causal_align;
  abi.deterministic = problem.deterministic ? 1 : 0;
  abi.scale = problem.scale;
  abi.q = problem.q.tensor;
  abi.k = problem.k.tensor;
  abi.v = problem.v.tensor;
  abi.o = problem.o.tensor;
  abi.d_o = problem.d_o.tensor;
  abi.d_q = problem.d_q.tensor;
  abi.d_k = problem.d_k.tensor;
  abi.d_v = problem.d_v.tensor;
  abi.pattern = problem.pattern;
  return abi;
}

}  // namespace attnbench
