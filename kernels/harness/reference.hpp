// Attention in fp64 on sampled rows, in memory linear in seq. Shares no code with the kernels it judges,
// but for the definition of the dropout mask. Only O can be had for paged caches and for e4m3.
// Every pointer is device memory, and every call only enqueues.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "problem/rounding.hpp"

namespace attnbench::kernels {

// O and dQ as dense rows, and each query's totals: its log-sum-exp, then its O . dO.
struct QueryResults {
  double* o = nullptr;
  double* d_q = nullptr;  // these two may be null, and need dO
  double* totals = nullptr;
};

cudaError_t reference_query_rows(const Problem& problem, const Rounding& rounding, const RowId* rows,
                                 int64_t count, const QueryResults& results, cudaStream_t stream);

// The totals of all queries that read one KV head, head by head, without rounding. Much faster than the
// above.
cudaError_t reference_totals(const Problem& problem, int64_t batch, int64_t kv_head, double* totals,
                             cudaStream_t stream);

// dK and dV for `count` keys of that KV head, as dense rows.
cudaError_t reference_key_rows(const Problem& problem, const Rounding& rounding, int64_t batch,
                               int64_t kv_head, const int64_t* keys, int64_t count, const double* totals,
                               double* d_k, double* d_v, cudaStream_t stream);

}  // namespace attnbench::kernels
