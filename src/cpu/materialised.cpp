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

class MaterialisedPlan final : public Plan {
 public:
  explicit MaterialisedPlan(const Problem& problem)
      : problem_(problem), queries_{0, problem.seq}, keys_{0, problem.seq_kv} {}

  MemoryNeeds needs() const override {
    const size_t score_bytes =
        problem_.batch * problem_.heads * problem_.seq * problem_.seq_kv * element_bytes(problem_.dtype);
    return {.saved_bytes = problem_.has_backward() ? score_bytes : 0, .scratch_bytes = score_bytes};
  }

  void prepare(const Workspace& workspace) override {
    const auto scale = static_cast<float>(problem_.scale);
    p_ = score_view(problem_, problem_.has_backward() ? workspace.saved : workspace.scratch);
    forward_ = {{"QK^T", [this, scale] { to_scores(problem_.q, problem_.k, scale, p_); }},
                {"softmax", [this] { softmax(); }},
                {"PV", [this] { to_queries(p_, problem_.v, 1, problem_.o); }}};
    if (!problem_.has_backward()) return;
    d_s_ = score_view(problem_, workspace.scratch);
    backward_ = {{"dV", [this] { to_keys(p_, problem_.d_o, 1, problem_.d_v); }},
                 {"dP", [this] { to_scores(problem_.d_o, problem_.v, 1, d_s_); }},
                 {"dS", [this] { softmax_gradient(); }},
                 {"dQ", [this, scale] { to_queries(d_s_, problem_.k, scale, problem_.d_q); }},
                 {"dK", [this, scale] { to_keys(d_s_, problem_.q, scale, problem_.d_k); }}};
  }

  void forward() override {
    for (const Stage& stage : forward_) stage.launch();
  }

  void backward() override {
    for (const Stage& stage : backward_) stage.launch();
  }

  std::string variant() const override { return "eigen-materialised"; }

  std::vector<Stage> stages() override {
    std::vector<Stage> stages = backward_;
    if (problem_.pass != ATTNBENCH_BWD) stages.insert(stages.begin(), forward_.begin(), forward_.end());
    return stages;
  }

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
        result_.setZero(queries.size(), problem_.head_dim);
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
        result_.setZero(keys.size(), problem_.head_dim);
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

  void softmax() {
    row_.resize(problem_.seq_kv);
    for_each_head(p_, [&](const Head& head) {
      for (int64_t query = 0; query < problem_.seq; ++query) {
        read_row(p_, {head.batch, head.index, query}, row_.data());
        const Range seen = seen_keys(problem_, {query, query + 1}, keys_);
        row_.head(seen.begin).setZero();
        row_.tail(problem_.seq_kv - seen.end).setZero();
        if (seen.size() > 0) {
          auto weights = row_.segment(seen.begin, seen.size());
          weights = (weights - weights.maxCoeff()).exp();
          weights /= weights.sum();
        }
        write_row(p_, {head.batch, head.index, query}, row_.data());
      }
    });
  }

  // Turns dP into dS in place.
  void softmax_gradient() {
    row_.resize(problem_.seq_kv);
    gradient_row_.resize(problem_.seq_kv);
    for_each_head(p_, [&](const Head& head) {
      for (int64_t query = 0; query < problem_.seq; ++query) {
        const RowIndex row = {head.batch, head.index, query};
        read_row(p_, row, row_.data());
        read_row(d_s_, row, gradient_row_.data());
        gradient_row_ = row_ * (gradient_row_ - (row_ * gradient_row_).sum());
        write_row(d_s_, row, gradient_row_.data());
      }
    });
  }

  const Problem& problem_;
  Range queries_;
  Range keys_;
  TensorView p_{};    // the scores, then the probabilities
  TensorView d_s_{};  // dP, then dS
  std::vector<Stage> forward_;
  std::vector<Stage> backward_;
  Tile left_;
  Tile right_;
  Tile result_;
  Eigen::ArrayXf row_;
  Eigen::ArrayXf gradient_row_;
};

class Materialised final : public Implementation {
 public:
  std::unique_ptr<Plan> plan(const Problem& problem) override {
    return std::make_unique<MaterialisedPlan>(problem);
  }
  bool materialised() const override { return true; }
};

}  // namespace

std::unique_ptr<Implementation> make_materialised() {
  return std::make_unique<Materialised>();
}

}  // namespace attnbench::cpu
