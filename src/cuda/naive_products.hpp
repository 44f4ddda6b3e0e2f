// The matrix products of materialised attention, and the memory between them. Pure arithmetic on addresses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "bench/implementation.hpp"
#include "cuda/gemm_plan.hpp"

namespace attnbench::cuda {

// Score rows are padded to 16 bytes, for the tensor cores and the vectorised softmax.
int64_t score_row_stride(const Problem& problem);

// A backward pass keeps P as its saved state, and under dropout what is left of P too. Inference needs P only
// as scratch.
MemoryNeeds naive_needs(const Problem& problem);

struct NaiveForward {
  Product scores;  // S = scale * Q * KT; the softmax then turns `scores.out` into P
  Product output;  // O = P * V, where `output.left` is P after dropout
};

struct NaiveBackward {
  Product d_v;  // dV = PT * dO
  Product d_p;  // dP = dO * VT; the softmax gradient then turns `d_p.out` into dS
  Product d_q;  // dQ = scale * dS * K
  Product d_k;  // dK = scale * dST * Q
  // If true, `d_v` and `d_k` each write one dense result per query head, to be summed over each group.
  bool per_query_head = false;
};

NaiveForward naive_forward(const Problem& problem, const Workspace& workspace);
NaiveBackward naive_backward(const Problem& problem, const Workspace& workspace);

}  // namespace attnbench::cuda
