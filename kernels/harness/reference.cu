#include "harness/reference.hpp"

#include <cmath>

#include "geometry/dropout.hpp"
#include "harness/elements.cuh"
#include "problem/stored_rows.hpp"

namespace attnbench::kernels {
namespace {

constexpr int kThreads = 256;
constexpr uint32_t kWarp = 0xFFFFFFFFU;

template <typename T>
__device__ const T* row(const TensorView& view, int64_t batch, int64_t head, int64_t token) {
  const attnbench_tensor& t = view.tensor;
  return static_cast<const T*>(t.data) + batch * t.batch_stride + head * t.head_stride +
         token * t.token_stride;
}

template <typename T>
__device__ double widen(T value) {
  return static_cast<float>(value);
}

// A float as the tensor cores read it. Only the model of their rounding does that.
struct Tf32 {
  float value;
};

constexpr int kTf32Bits = info_of(Dtype::kTf32).mantissa_bits;

__device__ double widen(Tf32 element) {
  return round_to_bits(element.value, kTf32Bits);
}

// A query's sequence: its number in the batch entry, its keys, and the key on the query's diagonal.
struct OwnKeys {
  int64_t sequence;
  KeyRange keys;
  int64_t diagonal;
};

__device__ OwnKeys own_keys(const Problem& problem, int64_t query) {
  if (problem.sequences == 0) return {0, {0, problem.seq_kv}, query + problem.diagonal()};
  const int32_t* starts = problem.sequence_starts;
  int64_t sequence = 0;  // the last one that starts no later than the query
  for (int64_t end = problem.sequences; end - sequence > 1;) {
    const int64_t middle = (sequence + end) / 2;
    (starts[middle] <= query ? sequence : end) = middle;
  }
  const int32_t* key_starts = problem.kv_sequence_starts != nullptr ? problem.kv_sequence_starts : starts;
  const int64_t corner = problem.causal_align == CausalAlign::kTopLeft ? sequence : sequence + 1;
  return {sequence,
          {key_starts[sequence], key_starts[sequence + 1]},
          query - starts[corner] + key_starts[corner]};
}

__device__ bool visible(const Problem& problem, const OwnKeys& own, int64_t query, int64_t key) {
  if (query >= problem.seq || key < own.keys.begin || key >= own.keys.end) return false;
  const int64_t ahead = key - own.diagonal;
  if (problem.causal && ahead > 0) return false;
  if (problem.window != 0 && llabs(ahead) >= problem.window) return false;
  if (problem.mask != nullptr && problem.mask[query * problem.seq_kv + key] == 0) return false;
  if (problem.block_mask != nullptr) {
    const int64_t across = (problem.seq_kv + ATTNBENCH_MASK_BLOCK - 1) / ATTNBENCH_MASK_BLOCK;
    if (problem.block_mask[query / ATTNBENCH_MASK_BLOCK * across + key / ATTNBENCH_MASK_BLOCK] == 0)
      return false;
  }
  const int64_t origin = own.keys.begin;
  return problem.chunk == 0 || (own.diagonal >= origin &&
                                (own.diagonal - origin) / problem.chunk == (key - origin) / problem.chunk);
}

__device__ bool visible(const Problem& problem, int64_t query, int64_t key) {
  return visible(problem, own_keys(problem, query), query, key);
}

// What turns a stored element into the real one.
template <typename T>
__device__ double factor_of(const attnbench_scale& scale, int64_t sequence, int64_t kv_head) {
  return std::is_same_v<T, E4m3> ? scale_of(scale, sequence, kv_head) : 1;
}

__device__ double score_of(const Problem& problem, double product) {
  const double score = product * problem.scale;
  return problem.softcap == 0 ? score : problem.softcap * tanh(score / problem.softcap);
}

// Of the softcap, where it gave this score.
__device__ double slope_at(const Problem& problem, double score) {
  return problem.softcap == 0 ? 1 : 1 - (score / problem.softcap) * (score / problem.softcap);
}

// What dropout multiplies a weight by.
__device__ double dropout_factor(const Problem& problem, const Dropout& dropout, RowId query, int64_t key) {
  if (!dropout.active()) return 1;
  return dropout.keeps(query.batch * problem.q.heads + query.head, query.token, key) ? dropout.scale<double>()
                                                                                     : 0;
}

// A row's softmax denominator and its mean of dP, gathered key by key.
struct RowTotals {
  double top = -INFINITY;
  double weight = 0;
  double weighted_dp = 0;

  __device__ void add(const RowTotals& other) {
    if (other.weight == 0) return;
    const double shrink = exp(-fabs(top - other.top));
    const double own = other.top > top ? shrink : 1;
    const double theirs = other.top > top ? 1 : shrink;
    weight = weight * own + other.weight * theirs;
    weighted_dp = weighted_dp * own + other.weighted_dp * theirs;
    top = fmax(top, other.top);
  }

  __device__ void add_lanes(int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2) {
      add({__shfl_xor_sync(kWarp, top, distance), __shfl_xor_sync(kWarp, weight, distance),
           __shfl_xor_sync(kWarp, weighted_dp, distance)});
    }
  }

  __device__ void add_sink(const Problem& problem, int64_t head) {
    if (problem.sinks) add({sink_of(problem, head), 1, 0});
  }

  __device__ double log_sum_exp() const { return top + log(weight); }
  __device__ double mean_dp() const { return weighted_dp / weight; }
};

// Each lane gets the dot product of `fixed` with its own `partner`, or 0 for a null one.
template <typename Fixed, typename T>
__device__ double dot(const Fixed* fixed, const T* partner, int64_t length) {
  const int lane = threadIdx.x % 32;
  double own = 0;
  for (uint32_t left = __ballot_sync(kWarp, partner != nullptr); left != 0; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const T* other =
        reinterpret_cast<const T*>(__shfl_sync(kWarp, reinterpret_cast<uintptr_t>(partner), owner));
    double sum = 0;
    for (int64_t c = lane; c < length; c += 32) sum += widen(fixed[c]) * widen(other[c]);
    for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_xor_sync(kWarp, sum, distance);
    if (lane == owner) own = sum;
  }
  return own;
}

// out += the sum over the block's threads of weight * source, leaving out null sources.
template <typename T>
__device__ void accumulate(double* out, int64_t length, double weight, const T* source) {
  __shared__ double weights[kThreads];
  __shared__ const T* sources[kThreads];
  if (__syncthreads_or(source != nullptr) == 0) return;
  weights[threadIdx.x] = weight;
  sources[threadIdx.x] = source;
  __syncthreads();
  for (int64_t c = threadIdx.x; c < length; c += kThreads) {
    double sum = 0;
#pragma unroll 16
    for (int i = 0; i < kThreads; ++i) sum += sources[i] == nullptr ? 0 : weights[i] * widen(sources[i][c]);
    out[c] += sum;
  }
}

// A block a query, a thread a key. K and V have elements of type Kv.
template <typename T, typename Kv>
__global__ void __launch_bounds__(kThreads, 1)
    query_kernel(Problem problem, Dropout dropout, Rounding rounding, const RowId* rows,
                 QueryResults results) {
  const RowId at = rows[blockIdx.x];
  const int64_t length = problem.q.head_dim;
  const int64_t v_length = problem.v.head_dim;
  const int64_t kv_head = at.head / (problem.q.heads / problem.k.heads);
  const OwnKeys own = own_keys(problem, at.token);
  const int64_t sequence = at.batch * larger<int64_t>(problem.sequences, 1) + own.sequence;
  const double qk_factor =
      factor_of<T>(problem.q_scale, sequence, kv_head) * factor_of<Kv>(problem.k_scale, sequence, kv_head);
  const double v_factor = factor_of<Kv>(problem.v_scale, sequence, kv_head);
  const T* q = row<T>(problem.q, at.batch, at.head, at.token);
  const auto for_each_key = [&](auto visit) {
    for (int64_t first = own.keys.begin; first < own.keys.end; first += kThreads) {
      const int64_t key = first + threadIdx.x;
      const bool seen = visible(problem, own, at.token, key);
      RowId place{at.batch, kv_head, key};
      if (seen && problem.page_size > 0)
        place = paged_row(problem.page_table, problem.page_size, {sequence, kv_head, key - own.keys.begin});
      const Kv* k = seen ? row<Kv>(problem.k, place.batch, kv_head, place.token) : nullptr;
      const Kv* v = seen ? row<Kv>(problem.v, place.batch, kv_head, place.token) : nullptr;
      visit(k, v, score_of(problem, qk_factor * dot(q, k, length)),
            dropout_factor(problem, dropout, at, key));
    }
  };

  RowTotals totals;
  for_each_key([&](const Kv* k, const Kv*, double score, double) {
    if (k != nullptr) totals.add({rounding.dot(score), 1, 0});
  });
  __shared__ double by_thread[kThreads][2];
  by_thread[threadIdx.x][0] = totals.top;
  by_thread[threadIdx.x][1] = totals.weight;
  __syncthreads();
  totals = {};
  for (int i = threadIdx.x % 32; i < kThreads; i += 32) totals.add({by_thread[i][0], by_thread[i][1], 0});
  totals.add_lanes(32);
  totals.add_sink(problem, at.head);

  double* o = results.o + blockIdx.x * v_length;
  for_each_key([&](const Kv*, const Kv* v, double score, double factor) {
    const double weight = rounding.weight(exp(rounding.dot(score) - totals.top)) / totals.weight;
    accumulate(o, v_length, v_factor * factor * weight, v);
  });
  if (results.d_q == nullptr && results.totals == nullptr) return;

  __syncthreads();  // O is complete
  const T* d_o = row<T>(problem.d_o, at.batch, at.head, at.token);
  double mean_dp = 0;
  for (int64_t c = 0; c < v_length; ++c) mean_dp += rounding.output(o[c]) * widen(d_o[c]);
  mean_dp = rounding.dot_again(mean_dp);
  const double log_sum = rounding.dot_again(totals.log_sum_exp());
  if (results.totals != nullptr && threadIdx.x == 0) {
    results.totals[2 * blockIdx.x] = log_sum;
    results.totals[2 * blockIdx.x + 1] = mean_dp;
  }
  if (results.d_q == nullptr) return;
  for_each_key([&](const Kv* k, const Kv* v, double score, double factor) {
    const double dp = factor * rounding.dot(dot(d_o, v, v_length));
    const double ds =
        rounding.stored(slope_at(problem, score) * exp(rounding.dot_again(score) - log_sum) * (dp - mean_dp));
    accumulate(results.d_q + blockIdx.x * length, length, ds * problem.scale, k);
  });
}

constexpr int kTile = 64;
constexpr int kPatch = 4;
constexpr int kSide = kTile / kPatch;

// This thread's patch of the products of kTile rows of `a` with kTile rows of `b`.
template <typename T>
__device__ void tile_products(const TensorView& a, RowId a_at, const TensorView& b, RowId b_at,
                              double (&out)[kPatch][kPatch]) {
  __shared__ double a_part[kSide][kTile + 1];
  __shared__ double b_part[kSide][kTile + 1];
  const int x = threadIdx.x % kSide;
  const int y = threadIdx.x / kSide;
  const auto element = [](const TensorView& view, RowId at, int step, int64_t c) {
    const bool inside = at.token + step < view.tokens && c < view.head_dim;
    return inside ? widen(row<T>(view, at.batch, at.head, at.token + step)[c]) : 0.0;
  };
  for (int64_t first = 0; first < a.head_dim; first += kSide) {
    __syncthreads();
    for (int step = y; step < kTile; step += kSide) {
      a_part[x][step] = element(a, a_at, step, first + x);
      b_part[x][step] = element(b, b_at, step, first + x);
    }
    __syncthreads();
    for (int c = 0; c < kSide; ++c) {
      for (int i = 0; i < kPatch; ++i) {
        for (int j = 0; j < kPatch; ++j) out[i][j] += a_part[c][y + kSide * i] * b_part[c][x + kSide * j];
      }
    }
  }
}

// The log-sum-exp and mean dP of every query of one KV head. A block takes kTile queries.
template <typename T>
__global__ void totals_kernel(Problem problem, Dropout dropout, int64_t batch, int64_t kv_head, double* out) {
  const int64_t tiles = (problem.q.tokens + kTile - 1) / kTile;
  const int64_t in_group = blockIdx.x / tiles;
  const RowId queries{batch, kv_head * (problem.q.heads / problem.k.heads) + in_group,
                      blockIdx.x % tiles * kTile};
  const auto query = [&](int i) { return queries.token + threadIdx.x / kSide + kSide * i; };
  RowTotals totals[kPatch];
  for (RowId keys{batch, kv_head, 0}; keys.token < problem.k.tokens; keys.token += kTile) {
    const auto key_at = [&](int j) { return keys.token + threadIdx.x % kSide + kSide * j; };
    unsigned seen = 0;
    for (int pair = 0; pair < kPatch * kPatch; ++pair)
      seen |= (visible(problem, query(pair / kPatch), key_at(pair % kPatch)) ? 1U : 0U) << pair;
    if (__syncthreads_or(seen != 0) == 0) continue;
    double score[kPatch][kPatch] = {};
    double dp[kPatch][kPatch] = {};
    tile_products<T>(problem.q, queries, problem.k, keys, score);
    tile_products<T>(problem.d_o, queries, problem.v, keys, dp);
    for (int i = 0; i < kPatch; ++i) {
      for (int j = 0; j < kPatch; ++j) {
        if ((seen >> (i * kPatch + j) & 1U) == 0) continue;
        const double factor = dropout_factor(problem, dropout, {batch, queries.head, query(i)}, key_at(j));
        totals[i].add({score_of(problem, score[i][j]), 1, factor * dp[i][j]});
      }
    }
  }
  for (int i = 0; i < kPatch; ++i) {
    totals[i].add_lanes(kSide);
    totals[i].add_sink(problem, queries.head);
    if (threadIdx.x % kSide != 0 || query(i) >= problem.q.tokens) continue;
    out[2 * (in_group * problem.q.tokens + query(i))] = totals[i].log_sum_exp();
    out[2 * (in_group * problem.q.tokens + query(i)) + 1] = totals[i].mean_dp();
  }
}

// A block a key, a thread a query.
template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    key_kernel(Problem problem, Dropout dropout, Rounding rounding, int64_t batch, int64_t kv_head,
               const int64_t* keys, const double* totals, double* d_k, double* d_v) {
  const int64_t key = keys[blockIdx.x];
  const int64_t length = problem.q.head_dim;
  const int64_t v_length = problem.v.head_dim;
  const int64_t group = problem.q.heads / problem.k.heads;
  const int64_t queries = group * problem.q.tokens;
  for (int64_t first = 0; first < queries; first += kThreads) {
    const int64_t index = first + threadIdx.x;
    const int64_t head = kv_head * group + index / problem.q.tokens;
    const int64_t query = index % problem.q.tokens;
    const bool seen = index < queries && visible(problem, query, key);
    const T* q = seen ? row<T>(problem.q, batch, head, query) : nullptr;
    const T* d_o = seen ? row<T>(problem.d_o, batch, head, query) : nullptr;
    const double score = score_of(problem, dot(row<T>(problem.k, batch, kv_head, key), q, length));
    const double factor = dropout_factor(problem, dropout, {batch, head, query}, key);
    const double dp = factor * rounding.dot(dot(row<T>(problem.v, batch, kv_head, key), d_o, v_length));
    const double p = seen ? exp(rounding.dot_again(score) - totals[2 * index]) : 0;
    const double ds =
        seen ? rounding.stored(slope_at(problem, score) * p * (dp - totals[2 * index + 1])) * problem.scale
             : 0;
    accumulate(d_v + blockIdx.x * v_length, v_length, factor * rounding.stored(p), d_o);
    accumulate(d_k + blockIdx.x * length, length, ds, q);
  }
}

template <typename Action>
cudaError_t launch_on_operands(const Problem& problem, const Rounding& rounding, Action action) {
  if (rounding.active() && problem.dtype == Dtype::kTf32) {
    action(Tf32{});
  } else {
    with_storage_type(problem.dtype, action);
  }
  return cudaGetLastError();
}

// Device code reads the scale as it stands.
Problem with_scale(Problem problem) {
  problem.scale = problem.softmax_scale();
  return problem;
}

Dropout dropout_of(const Problem& problem) {
  return {problem.dropout, problem.dropout_seed};
}

void clear(double* rows, int64_t count, const TensorView& like, cudaStream_t stream) {
  if (rows != nullptr) cudaMemsetAsync(rows, 0, count * like.head_dim * sizeof(double), stream);
}

}  // namespace

cudaError_t reference_query_rows(const Problem& problem, const Rounding& rounding, const RowId* rows,
                                 int64_t count, const QueryResults& results, cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  clear(results.o, count, problem.v, stream);
  clear(results.d_q, count, problem.q, stream);
  const auto launch = [&]<typename T, typename Kv>(T, Kv) {
    query_kernel<T, Kv>
        <<<count, kThreads, 0, stream>>>(with_scale(problem), dropout_of(problem), rounding, rows, results);
  };
  if (!is_quantised(problem))
    return launch_on_operands(problem, rounding, [&](auto element) { launch(element, element); });
  if (problem.dtype == Dtype::kE4m3) {
    launch(E4m3{}, E4m3{});
  } else {
    with_widened_type(problem.dtype, [&](auto element) { launch(element, E4m3{}); });
  }
  return cudaGetLastError();
}

cudaError_t reference_totals(const Problem& problem, int64_t batch, int64_t kv_head, double* totals,
                             cudaStream_t stream) {
  const int64_t tiles = problem.group() * ((problem.seq + kTile - 1) / kTile);
  with_storage_type(problem.dtype, [&]<typename T>(T) {
    totals_kernel<T>
        <<<tiles, kThreads, 0, stream>>>(with_scale(problem), dropout_of(problem), batch, kv_head, totals);
  });
  return cudaGetLastError();
}

cudaError_t reference_key_rows(const Problem& problem, const Rounding& rounding, int64_t batch,
                               int64_t kv_head, const int64_t* keys, int64_t count, const double* totals,
                               double* d_k, double* d_v, cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  clear(d_k, count, problem.k, stream);
  clear(d_v, count, problem.v, stream);
  return launch_on_operands(problem, rounding, [&]<typename T>(T) {
    key_kernel<T><<<count, kThreads, 0, stream>>>(with_scale(problem), dropout_of(problem), rounding, batch,
                                                  kv_head, keys, totals, d_k, d_v);
  });
}

}  // namespace attnbench::kernels
