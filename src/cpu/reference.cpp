#include "cpu/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "cpu/rows.hpp"
#include "geometry/dropout.hpp"

namespace attnbench::cpu {
namespace {

using Values = std::vector<double>;

// The real values. Packed sequences count as one.
Values read_rows(const Problem& problem, TensorView Problem::*tensor, RowId first, int64_t count,
                 const Rounding& rounding) {
  StoredRows rows = stored_rows(problem, tensor);
  rows.starts = nullptr;
  std::vector<float> row(rows.view.head_dim);
  Values values;
  for (; count > 0; --count, ++first.token) {
    read_row(rows, first, row.data());
    values.insert(values.end(), row.begin(), row.end());
  }
  if (!rounding.active()) return values;
  for (double& value : values) value = rounding.stored(value);
  return values;
}

// std::reduce may reorder the sum, which lets the additions overlap.
double dot(const Values& left, const double* right) {
  return std::transform_reduce(left.begin(), left.end(), right, 0.0);
}

void add_scaled(double factor, const double* source, int64_t count, double* target) {
  if (factor == 0) return;
  for (int64_t i = 0; i < count; ++i) target[i] += factor * source[i];
}

// The first token of a token's sequence.
int64_t origin_of(const Problem& problem, int64_t token) {
  if (!is_packed(problem)) return 0;
  return *(std::upper_bound(problem.sequence_starts, problem.sequence_starts + problem.sequences, token) - 1);
}

bool share_a_chunk(const Problem& problem, int64_t diagonal, int64_t key) {
  const int64_t origin = origin_of(problem, key);
  return diagonal >= origin && (diagonal - origin) / problem.chunk == (key - origin) / problem.chunk;
}

bool pattern_shows(const Problem& problem, int64_t query, int64_t key) {
  const int64_t block_columns = (problem.seq_kv + ATTNBENCH_MASK_BLOCK - 1) / ATTNBENCH_MASK_BLOCK;
  const int64_t block = query / ATTNBENCH_MASK_BLOCK * block_columns + key / ATTNBENCH_MASK_BLOCK;
  return (problem.block_mask == nullptr || problem.block_mask[block] != 0) &&
         (problem.mask == nullptr || problem.mask[query * problem.seq_kv + key] != 0) &&
         origin_of(problem, query) == origin_of(problem, key);
}

// What dropout multiplies each of a query's probabilities by.
Values dropout_factors(const Problem& problem, const RowId& query) {
  Values factors(problem.seq_kv, 1);
  if (!has_dropout(problem)) return factors;
  const kernels::Dropout dropout(problem.dropout, problem.dropout_seed);
  for (int64_t key = 0; key < problem.seq_kv; ++key) {
    const bool kept = dropout.keeps(query.batch * problem.heads + query.head, query.token, key);
    factors[key] = kept ? dropout.scale<double>() : 0;
  }
  return factors;
}

bool sees(const Problem& problem, int64_t query, int64_t key) {
  const int64_t past_diagonal = key - (query + problem.diagonal());
  if (problem.causal && past_diagonal > 0) return false;
  if (problem.chunk != 0 && !share_a_chunk(problem, key - past_diagonal, key)) return false;
  return (problem.window == 0 || std::abs(past_diagonal) < problem.window) &&
         pattern_shows(problem, query, key);
}

struct KeysAndValues {
  KeysAndValues(const Problem& problem, int64_t batch, int64_t kv_head, const Rounding& rounding)
      : batch(batch),
        kv_head(kv_head),
        k(read_rows(problem, &Problem::k, {batch, kv_head, 0}, problem.seq_kv, rounding)),
        v(read_rows(problem, &Problem::v, {batch, kv_head, 0}, problem.seq_kv, rounding)) {}

  int64_t batch;
  int64_t kv_head;
  Values k;
  Values v;
};

// One query against every key. Its weights are those after dropout.
struct QueryRow {
  Values q;
  Values d_o;
  Values p;        // as the forward pass has them
  Values p_again;  // as the backward pass has them, which differs only by rounding
  Values d_s;      // the gradient of q . k
  double d_sink = 0;
};

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

Values weighted_sum(const Values& weights, const Values& rows, int64_t width) {
  Values sum(width);
  for (size_t i = 0; i < weights.size(); ++i) add_scaled(weights[i], &rows[i * width], width, sum.data());
  return sum;
}

// Fills in the row's weights, and returns its log-sum-exp.
double apply_softmax(const Values& scores, double sink, const Values& factors, const Rounding& rounding,
                     QueryRow& row) {
  const double largest = std::max(rounding.dot(std::ranges::max(scores)), sink);
  double sum = sink == kHiddenScore ? 0 : std::exp(sink - largest);
  row.p.assign(scores.size(), 0);
  for (size_t key = 0; key < scores.size(); ++key) {
    if (scores[key] == kHiddenScore) continue;
    const double weight = std::exp(rounding.dot(scores[key]) - largest);
    row.p[key] = factors[key] * rounding.weight(weight);
    sum += weight;
  }
  if (sum == 0) return 0;
  for (double& weight : row.p) weight /= sum;
  return largest + std::log(sum);
}

QueryRow evaluate(const Problem& problem, const KeysAndValues& head, const RowId& index,
                  const Rounding& rounding) {
  const int64_t width = problem.value_dim();
  const double scale = problem.softmax_scale();
  const double cap = problem.softcap;
  const double sink = problem.sinks ? sink_of(problem, index.head) : kHiddenScore;
  QueryRow row = {.q = read_rows(problem, &Problem::q, index, 1, rounding)};
  Values scores(problem.seq_kv, kHiddenScore);
  for (int64_t key = 0; key < problem.seq_kv; ++key) {
    if (!sees(problem, index.token, key)) continue;
    scores[key] = scale * dot(row.q, &head.k[key * problem.head_dim]);
    if (cap != 0) scores[key] = cap * std::tanh(scores[key] / cap);
  }
  const Values factors = dropout_factors(problem, index);
  const double log_sum = rounding.dot_again(apply_softmax(scores, sink, factors, rounding, row));
  if (!has_backward(problem)) return row;

  row.d_o = read_rows(problem, &Problem::d_o, index, 1, rounding);
  Values d_p(problem.seq_kv);
  for (int64_t key = 0; key < problem.seq_kv; ++key) {
    if (scores[key] != kHiddenScore) d_p[key] = rounding.dot(dot(row.d_o, &head.v[key * width]));
  }
  double mean = dot(row.p, d_p.data());
  if (rounding.active()) {  // flash attention takes it from the O that it stored
    Values o = weighted_sum(row.p, head.v, width);
    for (double& value : o) value = rounding.output(value);
    mean = rounding.dot_again(dot(o, row.d_o.data()));
  }
  for (int64_t key = 0; key < problem.seq_kv; ++key) {
    const double p = scores[key] == kHiddenScore ? 0 : std::exp(rounding.dot_again(scores[key]) - log_sum);
    row.p_again.push_back(factors[key] * rounding.stored(p));
    const double slope = cap != 0 && p != 0 ? 1 - std::pow(scores[key] / cap, 2) : 1;
    row.d_s.push_back(scale * rounding.stored(slope * p * (factors[key] * d_p[key] - mean)));
  }
  row.d_sink = -std::exp(sink - log_sum) * mean;
  return row;
}

}  // namespace

QueryReference reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                    const Rounding& rounding) {
  QueryReference reference;
  std::optional<KeysAndValues> head;
  for (const RowId& index : rows) {
    const int64_t kv_head = index.head / problem.group();
    if (!head || head->batch != index.batch || head->kv_head != kv_head) {
      head.emplace(problem, index.batch, kv_head, rounding);
    }
    const QueryRow row = evaluate(problem, *head, index, rounding);
    std::ranges::copy(weighted_sum(row.p, head->v, problem.value_dim()), std::back_inserter(reference.o));
    if (!has_backward(problem)) continue;
    std::ranges::copy(weighted_sum(row.d_s, head->k, problem.head_dim), std::back_inserter(reference.d_q));
  }
  return reference;
}

KeyReference reference_key_rows(const Problem& problem, int64_t batch, int64_t kv_head,
                                std::span<const int64_t> keys, const Rounding& rounding) {
  const int64_t width = problem.head_dim;
  const int64_t v_width = problem.value_dim();
  const KeysAndValues head(problem, batch, kv_head, rounding);
  KeyReference reference = {Values(keys.size() * width), Values(keys.size() * v_width)};
  for (int64_t in_group = 0; in_group < problem.group(); ++in_group) {
    for (int64_t query = 0; query < problem.seq; ++query) {
      const QueryRow row =
          evaluate(problem, head, {batch, kv_head * problem.group() + in_group, query}, rounding);
      for (size_t i = 0; i < keys.size(); ++i) {
        add_scaled(row.d_s[keys[i]], row.q.data(), width, &reference.d_k[i * width]);
        add_scaled(row.p_again[keys[i]], row.d_o.data(), v_width, &reference.d_v[i * v_width]);
      }
    }
  }
  return reference;
}

std::vector<double> reference_sink_gradients(const Problem& problem, int64_t batch, int64_t kv_head) {
  const KeysAndValues head(problem, batch, kv_head, {});
  Values sums(problem.group());
  for (int64_t in_group = 0; in_group < problem.group(); ++in_group) {
    for (int64_t query = 0; query < problem.seq; ++query)
      sums[in_group] +=
          evaluate(problem, head, {batch, kv_head * problem.group() + in_group, query}, {}).d_sink;
  }
  return sums;
}

}  // namespace attnbench::cpu
