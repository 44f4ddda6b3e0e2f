#include "bench/reference.hpp"

#include <algorithm>
#include <map>

#include "problem/sequences.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

// Row i of `part` becomes row places[i] of `whole`.
void place_rows(const std::vector<double>& part, std::span<const size_t> places, std::vector<double>& whole) {
  const size_t width = part.size() / places.size();
  for (size_t i = 0; i < places.size(); ++i)
    std::copy_n(part.data() + i * width, width, whole.data() + places[i] * width);
}

}  // namespace

Device& Reference::device() const {
  session_.announce("");
  return session_.device;
}

QueryReference Reference::query_rows(std::span<const RowId> rows, const Rounding& rounding) const {
  const bool takes_apart =
      has_requests(case_) || (is_packed(case_) && (is_paged(case_) || problem_.k_scale.sequence_stride != 0));
  if (!takes_apart || session_.device.reference_takes_batches())
    return device().reference_query_rows(problem_, rows, rounding);
  const Sequences requests = sequences_of(case_);
  std::map<int64_t, std::vector<size_t>> places_by_request;
  for (size_t i = 0; i < rows.size(); ++i)
    places_by_request[requests.index_of_query(rows[i].token)].push_back(i);

  QueryReference all = {
      .o = std::vector<double>(rows.size() * problem_.value_dim()),
      .d_q = std::vector<double>(has_backward(problem_) ? rows.size() * problem_.head_dim : 0)};
  for (const auto& [index, places] : places_by_request) {
    const Sequence request = requests[index];
    std::vector<RowId> own;
    for (const size_t i : places)
      own.push_back({rows[i].batch, rows[i].head, rows[i].token - request.queries.begin});
    const QueryReference part =
        device().reference_query_rows(alone(problem_, requests, index), own, rounding);
    place_rows(part.o, places, all.o);
    place_rows(part.d_q, places, all.d_q);
  }
  return all;
}

KeyReference Reference::key_rows(const KeySample& sample, const Rounding& rounding) const {
  const auto compute = [&](const Problem& problem, std::span<const int64_t> keys) {
    return device().reference_key_rows(problem, sample.batch, sample.kv_head, keys, rounding);
  };
  if (!has_requests(case_)) return compute(problem_, sample.keys);
  const Sequences requests = sequences_of(case_);
  KeyReference all;
  for (auto key = sample.keys.begin(); key != sample.keys.end();) {
    const int64_t index = requests.index_of_key(*key);
    const Sequence request = requests[index];
    std::vector<int64_t> own;
    for (; key != sample.keys.end() && *key < request.keys.end; ++key)
      own.push_back(*key - request.keys.begin);
    const KeyReference part = compute(alone(problem_, requests, index), own);
    all.d_k.insert(all.d_k.end(), part.d_k.begin(), part.d_k.end());
    all.d_v.insert(all.d_v.end(), part.d_v.begin(), part.d_v.end());
  }
  return all;
}

std::vector<double> Reference::sink_gradients() const {
  std::vector<double> sums(problem_.heads);
  const auto add = [&](const Problem& problem) {
    for (int64_t batch = 0; batch < problem.batch; ++batch) {
      for (int64_t kv_head = 0; kv_head < problem.kv_heads; ++kv_head) {
        int64_t head = kv_head * problem.group();
        for (const double part : device().reference_sink_gradients(problem, batch, kv_head))
          sums[head++] += part;
      }
    }
  };
  if (has_requests(case_)) {
    for (int64_t i = 0; i < case_.pattern.sequences; ++i) add(alone(problem_, sequences_of(case_), i));
  } else {
    add(problem_);
  }
  return sums;
}

}  // namespace attnbench
