#include "cuda/implementations.hpp"

#include <utility>

#include "bench/padding.hpp"
#include "cuda/gemm_plan.hpp"
#include "harness/naive.hpp"

namespace attnbench::cuda {
namespace {

using Launch = std::function<void()>;

class NaiveOperator final : public Operator {
 public:
  // `problem` is `given` as it is stored: padded, if that is packed.
  NaiveOperator(const Blas& blas, const Problem& given, const Problem& problem)
      : blas_(blas), given_(given), problem_(problem) {}

  MemoryNeeds needs() const override { return naive_needs(problem_); }

  void prepare(const Workspace& workspace) override {
    const NaiveForward products = naive_forward(problem_, workspace);
    forward_ = {Stage{"QK^T", gemm(products.scores)}, Stage{"softmax", softmax(products.copies)},
                Stage{"PV", gemm(products.output)}};
    if (!has_backward(problem_)) return;

    const NaiveBackward gradients = naive_backward(problem_, workspace);
    backward_ = {Stage{"dV", key_gradient(gradients.d_v, problem_.d_v, gradients.per_query_head)},
                 Stage{"dP", gemm(gradients.d_p)},
                 Stage{"dS", softmax_gradient(products.copies, gradients.d_p.out.data, gradients.sink_terms)},
                 Stage{"dQ", gemm(gradients.d_q)},
                 Stage{"dK", key_gradient(gradients.d_k, problem_.d_k, gradients.per_query_head)}};
  }

  void forward() override { launch_all(forward_); }
  void backward() override { launch_all(backward_); }

  size_t own_bytes() const override { return pointer_bytes_; }
  std::string variant() const override { return pointer_bytes_ == 0 ? "cublas-strided" : "cublas-pointers"; }

  std::vector<Stage> stages() override { return stages_of_pass(problem_.pass, forward_, backward_); }

 private:
  Launch gemm(const Product& product) {
    auto ready = std::make_shared<const Gemm>(blas_, product, problem_.dtype);
    pointer_bytes_ += ready->pointer_bytes();
    return [ready] { ready->launch(); };
  }

  Launch softmax(const ScoreCopies& copies) const {
    return [this, copies] {
      check(kernels::masked_softmax(given_, score_row_stride(problem_), copies.scores, copies.probabilities,
                                    copies.dropped, blas_.stream()),
            "softmax");
    };
  }

  Launch softmax_gradient(const ScoreCopies& copies, void* gradient, float* sink_terms) const {
    return [this, copies, gradient, sink_terms] {
      check(kernels::softmax_gradient(given_, score_row_stride(problem_), copies.scores, copies.probabilities,
                                      gradient, sink_terms, blas_.stream()),
            "softmax gradient");
    };
  }

  Launch key_gradient(const Product& product, const TensorView& out, bool per_query_head) {
    Launch multiply = gemm(product);
    if (!per_query_head) return multiply;
    return [this, multiply = std::move(multiply), per_head = product.out.data, out] {
      multiply();
      check(kernels::sum_head_groups(per_head, out, problem_.group(), blas_.stream()), "summing head groups");
    };
  }

  const Blas& blas_;
  const Problem& given_;
  const Problem& problem_;
  size_t pointer_bytes_ = 0;
  std::vector<Stage> forward_;
  std::vector<Stage> backward_;
};

Padding padding_for(cudaStream_t stream) {
  const auto gather = [stream](const StoredRows& source, const TensorView& padded) {
    check(kernels::gather_sequences(source, padded, stream), "padding sequences");
  };
  const auto unpad = [stream](const TensorView& packed, const TensorView& padded, const int32_t* starts) {
    check(kernels::unpad_sequences(packed, padded, starts, stream), "unpadding sequences");
  };
  return {.gather = gather, .unpad = unpad};
}

class Naive final : public Implementation {
 public:
  explicit Naive(const Blas& blas)
      : Implementation({.features = kLibraryFeatures, .materialised = true}), blas_(blas) {}

 private:
  std::unique_ptr<Operator> bind_supported(const Problem& problem) override {
    return bind_padded(problem, padding_for(blas_.stream()), [&](const Problem& stored) {
      return std::make_unique<NaiveOperator>(blas_, problem, stored);
    });
  }
  const Blas& blas_;
};

}  // namespace

std::unique_ptr<Implementation> make_naive(const Blas& blas) {
  return std::make_unique<Naive>(blas);
}

}  // namespace attnbench::cuda
