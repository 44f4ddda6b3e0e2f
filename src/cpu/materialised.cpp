#include <cstring>
#include <limits>

#include "bench/padding.hpp"
#include "bench/score_copies.hpp"
#include "cpu/implementations.hpp"
#include "cpu/rows.hpp"
#include "cpu/tiles.hpp"

namespace attnbench::cpu {
namespace {

// Scores are a tensor with a column for each key.
TensorView score_view(const Problem& problem, void* data) {
  const int64_t head_stride = problem.seq * problem.seq_kv;
  const attnbench_tensor tensor = {data, problem.heads * head_stride, head_stride, problem.seq_kv};
  return {tensor, problem.dtype, problem.batch, problem.heads, problem.seq, problem.seq_kv};
}

TensorView columns(TensorView scores, const Range& keys) {
  scores.tensor.data = static_cast<std::byte*>(scores.tensor.data) + keys.begin * element_bytes(scores.dtype);
  scores.head_dim = keys.size();
  return scores;
}

class MaterialisedOperator final : public Operator {
 public:
  MaterialisedOperator(const Problem& given, const Problem& problem)
      : given_(given), problem_(problem), queries_{0, problem.seq}, keys_{0, problem.seq_kv} {}

  MemoryNeeds needs() const override {
    return {.saved_bytes = saved_score_copies(problem_) * score_bytes(), .scratch_bytes = score_bytes()};
  }

  void prepare(const Workspace& workspace) override {
    const auto scale = static_cast<float>(problem_.softmax_scale());
    const ScoreCopies copies = score_copies(problem_, workspace, score_bytes());
    s_ = score_view(problem_, copies.scores);
    p_ = score_view(problem_, copies.probabilities);
    dropped_ = score_view(problem_, copies.dropped);
    forward_ = {{"QK^T", [this, scale] { to_scores(problem_.q, problem_.k, scale, s_); }},
                {"softmax", [this] { softmax(); }},
                {"PV", [this] { to_queries(dropped_, problem_.v, 1, problem_.o); }}};
    if (!has_backward(problem_)) return;
    d_s_ = score_view(problem_, workspace.scratch);
    backward_ = {{"dV", [this] { to_keys(dropped_, problem_.d_o, 1, problem_.d_v); }},
                 {"dP", [this] { to_scores(problem_.d_o, problem_.v, 1, d_s_); }},
                 {"dS", [this] { softmax_gradient(); }},
                 {"dQ", [this, scale] { to_queries(d_s_, problem_.k, scale, problem_.d_q); }},
                 {"dK", [this, scale] { to_keys(d_s_, problem_.q, scale, problem_.d_k); }}};
  }

  void forward() override { launch_all(forward_); }
  void backward() override { launch_all(backward_); }

  std::string variant() const override { return "eigen-materialised"; }

  std::vector<Stage> stages() override { return stages_of_pass(problem_.pass, forward_, backward_); }

 private:
  void to_scores(const TensorView& by_query, const TensorView& by_key, float factor, const TensorView& out) {
    for_each_head(out, [&](const Head& head) {
      for_each_tile(queries_, [&](const Range& queries) {
        load_tile(by_query, head, queries, left_);
        for_each_tile(keys_, [&](const Range& keys) {
          load_tile(by_key, kv_head_of(problem_, head), keys, right_);
          multiply_by_transposed(left_, right_, factor, result_);
          store_tile(columns(out, keys), head, queries, result_);
        });
      });
    });
  }

  void to_queries(const TensorView& scores, const TensorView& by_key, float factor, const TensorView& out) {
    for_each_head(out, [&](const Head& head) {
      for_each_tile(queries_, [&](const Range& queries) {
        result_.setZero(queries.size(), out.head_dim);
        for_each_tile(keys_, [&](const Range& keys) {
          load_tile(columns(scores, keys), head, queries, left_);
          load_tile(by_key, kv_head_of(problem_, head), keys, right_);
          add_product(left_, right_, factor, result_);
        });
        store_tile(out, head, queries, result_);
      });
    });
  }

  void to_keys(const TensorView& scores, const TensorView& by_query, float factor, const TensorView& out) {
    for_each_head(out, [&](const Head& kv_head) {
      for_each_tile(keys_, [&](const Range& keys) {
        result_.setZero(keys.size(), out.head_dim);
        for_each_in_group(problem_, kv_head, [&](const Head& head) {
          for_each_tile(queries_, [&](const Range& queries) {
            load_tile(columns(scores, keys), head, queries, left_);
            load_tile(by_query, head, queries, right_);
            add_transposed_product(left_, right_, factor, result_);
          });
        });
        store_tile(out, kv_head, keys, result_);
      });
    });
  }

  // Where a row of the scores lies in the case, and which of its columns the query may see.
  struct RowInCase {
    RowId query;
    Range keys;
    int64_t first_column;
  };

  RowInCase row_in_case(const RowId& row) const {
    RowInCase place{.query = row};
    Range keys = keys_;
    if (is_packed(given_)) {
      const Sequence sequence = sequences_of(given_)[row.batch % given_.sequences];
      keys = sequence.keys;
      place.query = {row.batch / given_.sequences, row.head, sequence.queries.begin + row.token};
      if (row.token >= sequence.queries.size()) return place;
    }
    place.keys = seen_keys(given_, {place.query.token, place.query.token + 1}, keys);
    place.first_column = place.keys.begin - keys.begin;
    return place;
  }

  void softmax() {
    row_.resize(problem_.seq_kv);
    for (int64_t number = 0; number < row_count(p_); ++number) {
      const RowId row = row_at(p_, number);
      const RowInCase place = row_in_case(row);
      read_row(s_, row, row_.data());
      row_.head(place.first_column).setZero();
      row_.tail(problem_.seq_kv - place.first_column - place.keys.size()).setZero();
      if (place.keys.size() > 0) normalise(place);
      write_row(p_, row, row_.data());
      if (!has_dropout(given_)) continue;
      apply_dropout(given_, place.query, place.keys, row_.data() + place.first_column);
      write_row(dropped_, row, row_.data());
    }
  }

  void normalise(const RowInCase& place) {
    auto weights = row_.segment(place.first_column, place.keys.size());
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    const float sink = given_.sinks ? sink_of(given_, place.query.head) : kHidden;
    apply_softcap(given_, elements_of(weights));
    fill_masked(given_, place.query.token, place.keys, kHidden, weights.data());
    const float largest = std::max(weights.maxCoeff(), sink);
    weights = (weights - largest).exp();
    fill_masked(given_, place.query.token, place.keys, 0, weights.data());
    const float sum = weights.sum() + (given_.sinks ? std::exp(sink - largest) : 0);
    if (sum != 0) weights /= sum;
  }

  // Turns dP into dS in place. A sink has the weight that the keys leave.
  void softmax_gradient() {
    std::vector<double> d_sinks(given_.sinks ? given_.heads : 0);
    row_.resize(problem_.seq_kv);
    gradient_row_.resize(problem_.seq_kv);
    for (int64_t number = 0; number < row_count(p_); ++number) {
      const RowId row = row_at(p_, number);
      const RowInCase place = row_in_case(row);
      read_row(p_, row, row_.data());
      read_row(d_s_, row, gradient_row_.data());
      apply_dropout(given_, place.query, place.keys, gradient_row_.data() + place.first_column);
      const float mean = (row_ * gradient_row_).sum();
      if (given_.sinks) d_sinks[row.head] -= (1 - row_.sum()) * mean;
      gradient_row_ = row_ * (gradient_row_ - mean);
      if (given_.softcap != 0) {
        read_row(s_, row, row_.data());
        apply_softcap(given_, elements_of(row_));
        apply_softcap_slope(given_, row_.data(), elements_of(gradient_row_));
      }
      write_row(d_s_, row, gradient_row_.data());
    }
    std::ranges::copy(d_sinks, static_cast<float*>(given_.d_sinks.tensor.data));
  }

  size_t score_bytes() const {
    return problem_.batch * problem_.heads * problem_.seq * problem_.seq_kv * element_bytes(problem_.dtype);
  }

  const Problem& given_;
  const Problem& problem_;  // as it is stored: dense, contiguous and dequantised
  Range queries_;
  Range keys_;
  TensorView s_{};
  TensorView p_{};
  TensorView dropped_{};  // what dropout leaves of P
  TensorView d_s_{};      // dP, then dS
  std::vector<Stage> forward_;
  std::vector<Stage> backward_;
  Tile left_;
  Tile right_;
  Tile result_;
  Eigen::ArrayXf row_;
  Eigen::ArrayXf gradient_row_;
};

void gather_sequences(const StoredRows& source, const TensorView& padded) {
  std::vector<float> values(padded.head_dim);
  for (int64_t number = 0; number < row_count(padded); ++number) {
    const RowId row = row_at(padded, number);
    const size_t row_bytes = padded.head_dim * element_bytes(padded.dtype);
    if (row.token >= source.length(row.batch)) {
      std::memset(row_address(padded, row), 0, row_bytes);
    } else if (source.view.dtype == padded.dtype) {
      std::memcpy(row_address(padded, row), row_address(source.view, source.place(row)), row_bytes);
    } else {
      read_row(source, row, values.data());
      write_row(padded, row, values.data());
    }
  }
}

void unpad_sequences(const TensorView& packed, const TensorView& padded, const int32_t* starts) {
  const StoredRows target = {.view = packed, .starts = starts, .sequences = padded.batch / packed.batch};
  for (int64_t number = 0; number < row_count(padded); ++number) {
    const RowId row = row_at(padded, number);
    if (row.token >= target.length(row.batch)) continue;
    std::memcpy(row_address(packed, target.place(row)), row_address(padded, row),
                padded.head_dim * element_bytes(padded.dtype));
  }
}

class Materialised final : public Implementation {
 public:
  Materialised() : Implementation({.features = kLibraryFeatures, .materialised = true}) {}

 private:
  std::unique_ptr<Operator> bind_supported(const Problem& problem) override {
    return bind_padded(problem, {gather_sequences, unpad_sequences}, [&](const Problem& stored) {
      return std::make_unique<MaterialisedOperator>(problem, stored);
    });
  }
};

}  // namespace

std::unique_ptr<Implementation> make_materialised() {
  return std::make_unique<Materialised>();
}

}  // namespace attnbench::cpu
