#include <cmath>
#include <limits>

#include "cpu/implementations.hpp"
#include "cpu/tiles.hpp"

namespace attnbench::cpu {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

class TiledOperator final : public Operator {
 public:
  explicit TiledOperator(const Problem& problem)
      : problem_(problem), scale_(static_cast<float>(problem.softmax_scale())) {}

  MemoryNeeds needs() const override {
    if (!has_backward(problem_)) return {};
    return {.saved_bytes = problem_.batch * problem_.heads * problem_.seq * sizeof(float),
            .scratch_bytes = group_rows() * (problem_.head_dim + 1) * sizeof(float)};
  }

  void prepare(const Workspace& workspace) override {
    if (!has_backward(problem_)) return;
    log_sums_ = static_cast<float*>(workspace.saved);
    d_q_sums_ = static_cast<float*>(workspace.scratch);
    deltas_ = d_q_sums_ + group_rows() * problem_.head_dim;
  }

  void forward() override {
    for_each_head(problem_.q, [&](const Head& head) {
      for_each_part([&](const Sequence& part) {
        for_each_tile(part.queries, [&](const Range& queries) { attend(head, queries); });
      });
    });
  }

  void backward() override {
    d_sinks_.assign(problem_.sinks ? problem_.heads : 0, 0);
    for_each_head(problem_.k, [&](const Head& kv_head) {
      for_each_part([&](const Sequence& part) { differentiate_part(kv_head, part); });
    });
    std::ranges::copy(d_sinks_, static_cast<float*>(problem_.d_sinks.tensor.data));
  }

  std::string variant() const override {
    return is_quantised(problem_) ? "eigen-tiled-dequantised" : "eigen-tiled";
  }

 private:
  int64_t group_rows() const { return problem_.group() * problem_.seq; }
  int64_t row_in_group(const Head& head, int64_t query) const {
    return head.index % problem_.group() * problem_.seq + query;
  }
  float& log_sum(const Head& head, int64_t query) {
    return log_sums_[(head.batch * problem_.heads + head.index) * problem_.seq + query];
  }
  Eigen::Map<Tile> d_q_sums(const Head& head, const Range& queries) {
    return {d_q_sums_ + row_in_group(head, queries.begin) * problem_.head_dim, queries.size(),
            problem_.head_dim};
  }

  // Sequences share tiles, unless they have key lengths of their own: a tile of decodes would multiply each
  // query with the keys of all.
  template <typename Visit>
  void for_each_part(Visit visit) const {
    if (problem_.kv_sequence_starts == nullptr)
      return visit(Sequence{{0, problem_.seq}, {0, problem_.seq_kv}});
    for (int64_t i = 0; i < problem_.sequences; ++i) visit(sequences_of(problem_)[i]);
  }

  template <typename Visit>
  void for_each_query_tile(const Head& kv_head, const Sequence& part, Visit visit) const {
    for_each_in_group(problem_, kv_head, [&](const Head& head) {
      for_each_tile(part.queries, [&](const Range& queries) { visit(head, queries); });
    });
  }

  struct SeenScores {
    Range keys;
    Eigen::Map<Eigen::ArrayXf> values;
  };

  // Zeroes the scores of one row of the tile outside the keys that it may see, and returns the others.
  SeenScores mask_row(const Range& queries, const Range& keys, int64_t row) {
    const Range seen = seen_keys(problem_, {queries.begin + row, queries.begin + row + 1}, keys);
    scores_.row(row).head(seen.begin - keys.begin).setZero();
    scores_.row(row).tail(keys.end - seen.end).setZero();
    return {seen, {scores_.row(row).data() + (seen.begin - keys.begin), seen.size()}};
  }

  void compute_scores() {
    multiply_by_transposed(q_, k_, scale_, scores_);
    apply_softcap(problem_, elements_of(scores_));
  }

  void attend(const Head& head, const Range& queries) {
    load_tile(stored_rows(problem_, &Problem::q), head, queries, q_);
    o_.setZero(queries.size(), problem_.value_dim());
    row_max_.setConstant(queries.size(), problem_.sinks ? sink_of(problem_, head.index) : kHidden);
    row_sum_.setConstant(queries.size(), problem_.sinks ? 1 : 0);
    for_each_tile(seen_keys(problem_, queries, {0, problem_.seq_kv}), [&](const Range& keys) {
      if (!shows_block(problem_, queries.begin, keys.begin)) return;
      load_tile(stored_rows(problem_, &Problem::k), kv_head_of(problem_, head), keys, k_);
      load_tile(stored_rows(problem_, &Problem::v), kv_head_of(problem_, head), keys, v_);
      compute_scores();
      update_softmax(queries, keys);
      drop(head, queries, keys, scores_);
      add_product(scores_, v_, 1, o_);
    });
    for (int64_t row = 0; row < queries.size(); ++row) {
      if (row_sum_[row] > 0) o_.row(row) /= row_sum_[row];
      if (log_sums_ != nullptr) log_sum(head, queries.begin + row) = row_max_[row] + std::log(row_sum_[row]);
    }
    store_tile(problem_.o, head, queries, o_);
  }

  // Turns the scores into weights relative to each row's running maximum, and rescales what came before.
  void update_softmax(const Range& queries, const Range& keys) {
    for (int64_t row = 0; row < queries.size(); ++row) {
      auto [seen, weights] = mask_row(queries, keys, row);
      if (weights.size() == 0) continue;
      fill_masked(problem_, queries.begin + row, seen, kHidden, weights.data());
      const float maximum = std::max(row_max_[row], weights.maxCoeff());
      const float decay = maximum == kHidden ? 1 : std::exp(row_max_[row] - maximum);
      weights = (weights - maximum).exp();
      fill_masked(problem_, queries.begin + row, seen, 0, weights.data());
      o_.row(row) *= decay;
      row_sum_[row] = row_sum_[row] * decay + weights.sum();
      row_max_[row] = maximum;
    }
  }

  void drop(const Head& head, const Range& queries, const Range& keys, Tile& tile) const {
    for (int64_t row = 0; row < queries.size(); ++row) {
      apply_dropout(problem_, {head.batch, head.index, queries.begin + row}, keys, tile.row(row).data());
    }
  }

  void begin_rows(const Head& head, const Range& queries) {
    load_tile(problem_.o, head, queries, o_);
    load_tile(problem_.d_o, head, queries, d_o_);
    for (int64_t row = 0; row < queries.size(); ++row) {
      const int64_t query = queries.begin + row;
      const float delta = o_.row(row).dot(d_o_.row(row));
      deltas_[row_in_group(head, query)] = delta;
      if (problem_.sinks)
        d_sinks_[head.index] -= std::exp(sink_of(problem_, head.index) - log_sum(head, query)) * delta;
    }
    d_q_sums(head, queries).setZero();
  }

  void differentiate_part(const Head& kv_head, const Sequence& part) {
    for_each_query_tile(kv_head, part,
                        [&](const Head& head, const Range& queries) { begin_rows(head, queries); });
    for_each_tile(part.keys, [&](const Range& keys) { differentiate_keys(kv_head, part, keys); });
    for_each_query_tile(kv_head, part, [&](const Head& head, const Range& queries) {
      q_ = d_q_sums(head, queries);
      store_tile(problem_.d_q, head, queries, q_);
    });
  }

  void differentiate_keys(const Head& kv_head, const Sequence& part, const Range& keys) {
    load_tile(problem_.k, kv_head, keys, k_);
    load_tile(problem_.v, kv_head, keys, v_);
    d_k_.setZero(keys.size(), problem_.head_dim);
    d_v_.setZero(keys.size(), problem_.value_dim());
    for_each_query_tile(kv_head, part, [&](const Head& head, const Range& queries) {
      if (!shows_block(problem_, queries.begin, keys.begin)) return;
      if (seen_keys(problem_, queries, keys).size() > 0) differentiate_tile(head, queries, keys);
    });
    store_tile(problem_.d_k, kv_head, keys, d_k_);
    store_tile(problem_.d_v, kv_head, keys, d_v_);
  }

  void differentiate_tile(const Head& head, const Range& queries, const Range& keys) {
    load_tile(problem_.q, head, queries, q_);
    load_tile(problem_.d_o, head, queries, d_o_);
    compute_scores();
    multiply_by_transposed(d_o_, v_, 1, d_scores_);
    drop(head, queries, keys, d_scores_);
    for (int64_t row = 0; row < queries.size(); ++row) {
      const int64_t query = queries.begin + row;
      auto gradients = d_scores_.row(row);
      gradients.array() -= deltas_[row_in_group(head, query)];
      apply_softcap_slope(problem_, scores_.row(row).data(), elements_of(gradients));
      auto [seen, weights] = mask_row(queries, keys, row);
      weights = (weights - log_sum(head, query)).exp();
      fill_masked(problem_, query, seen, 0, weights.data());
    }
    d_scores_.array() *= scores_.array();
    drop(head, queries, keys, scores_);
    add_transposed_product(scores_, d_o_, 1, d_v_);
    add_transposed_product(d_scores_, q_, scale_, d_k_);
    add_product(d_scores_, k_, scale_, d_q_sums(head, queries));
  }

  const Problem& problem_;
  float scale_;
  float* log_sums_ = nullptr;  // [batch, heads, seq]
  float* d_q_sums_ = nullptr;  // [group, seq, head_dim], for the KV head at hand
  float* deltas_ = nullptr;    // [group, seq]: O . dO
  std::vector<double> d_sinks_;
  Tile q_;
  Tile k_;
  Tile v_;
  Tile o_;
  Tile scores_;
  Tile d_o_;
  Tile d_k_;
  Tile d_v_;
  Tile d_scores_;
  Eigen::ArrayXf row_max_;
  Eigen::ArrayXf row_sum_;
};

class Tiled final : public Implementation {
 public:
  Tiled() : Implementation({.features = kLibraryFeatures, .repeatable_output = true}) {}

 private:
  std::unique_ptr<Operator> bind_supported(const Problem& problem) override {
    return std::make_unique<TiledOperator>(problem);
  }
};

}  // namespace

std::unique_ptr<Implementation> make_tiled() {
  return std::make_unique<Tiled>();
}

}  // namespace attnbench::cpu
