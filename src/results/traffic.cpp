#include "results/traffic.hpp"

#include "spec/layer_shape.hpp"
#include "spec/pages.hpp"

namespace attnbench {
namespace {

// The scores are written by QK^T, read and written by the softmax, and read by PV.
constexpr double kScoreTripsForward = 4;
// P is read for dV; dP is written; the softmax's gradient reads both and writes dS, which dQ and dK read.
constexpr double kScoreTripsBackward = 7;

double over_pass(const Case& problem, double forward, double backward) {
  return (problem.pass == Pass::kBwd ? 0 : forward) + (has_backward(problem) ? backward : 0);
}

double tensor_bytes(const Case& problem, Dtype dtype, std::int64_t rows, std::int64_t channels) {
  return static_cast<double>(problem.batch * rows * channels * element_bytes(dtype));
}

double q_and_o_bytes(const Case& problem) {
  const std::int64_t rows = problem.heads * problem.seq;
  return tensor_bytes(problem, problem.dtype, rows, problem.head_dim) +
         tensor_bytes(problem, info_of(problem.dtype).output, rows, problem.value_dim());
}

// Under MLA, V is a part of K.
double k_and_v_bytes(const Case& problem, std::int64_t keys) {
  return tensor_bytes(problem, problem.kv_dtype(), problem.kv_heads * keys,
                      problem.head_dim + (problem.mla ? 0 : problem.value_dim()));
}

double score_bytes(const Case& problem, Scores scores) {
  if (scores == Scores::kOnChip) return 0;
  return static_cast<double>(problem.batch * problem.heads) * score_bytes_per_head(problem);
}

// What a layer's other kernels move: each reads its operands and writes its result once.
double traffic_around_attention(const Case& problem) {
  if (problem.scope != Scope::kLayer) return 0;
  const LayerShape shape = layer_shape(problem);
  // A projection moves its weight, its input and its output. Its two gradients each do the same.
  const auto tokens = static_cast<double>(shape.tokens);
  const double hidden = tokens * static_cast<double>(shape.hidden);
  const double mlp = tokens * static_cast<double>(shape.mlp_width());
  const double projections = static_cast<double>(shape.weight_count()) + 5 * hidden + 2 * mlp +
                             tokens * static_cast<double>(shape.qkv_width);
  // Forward: two norms of 2 tensors, two residuals of 3, GELU of 2. Backward: two norms of 4, GELU of 3.
  const double forward = projections + 10 * hidden + 2 * mlp;
  const double backward = 2 * projections + 8 * hidden + 3 * mlp;
  return over_pass(problem, forward, backward) * static_cast<double>(shape.element_bytes);
}

// What a materialised implementation copies before it can multiply: it pads packed sequences, gathers pages
// and widens e4m3.
double copied_bytes(const Case& problem) {
  Case stored = padded(problem);
  stored.dtype = info_of(problem.dtype).output;
  stored.quantised_kv = false;
  const bool is_padded = problem.pattern.sequences > 0;
  const double keys =
      is_padded || is_paged(problem) || is_quantised(problem) ? k_and_v_bytes(stored, stored.seq_kv) : 0;
  if (is_padded) return keys + q_and_o_bytes(stored);
  if (problem.dtype == stored.dtype) return keys;
  return keys + tensor_bytes(stored, stored.dtype, stored.heads * stored.seq, stored.head_dim);
}

// What a materialised implementation holds besides its scores: those copies, and under dropout a second P.
double extra_bytes(const Case& problem, Scores scores) {
  if (scores == Scores::kOnChip) return 0;
  return (has_backward(problem) ? 2 : 1) * copied_bytes(problem) +
         (problem.dropout > 0 && has_backward(problem) ? score_bytes(problem, scores) : 0);
}

// The tokens that K has room for, in one batch entry.
std::int64_t key_slots(const Case& problem) {
  return is_paged(problem) ? cache_pages(problem) * problem.page_size / problem.batch : problem.seq_kv;
}

// A fused kernel need not read the keys that no query sees.
std::int64_t keys_read(const Case& problem, Scores scores) {
  if (scores == Scores::kMaterialised) return problem.seq_kv;
  return seen_keys(problem);
}

}  // namespace

double score_bytes_per_head(const Case& problem) {
  const Case stored = padded(problem);
  const int64_t sequences = stored.batch / problem.batch;
  return static_cast<double>(sequences * stored.seq * stored.seq_kv *
                             element_bytes(info_of(problem.dtype).output));
}

double modelled_traffic_bytes(const Case& problem, Scores scores) {
  const double q_and_o = q_and_o_bytes(problem);
  const double k_and_v_read = k_and_v_bytes(problem, keys_read(problem, scores));
  const double dk_and_dv = k_and_v_bytes(problem, problem.seq_kv);
  const double forward = q_and_o + k_and_v_read + kScoreTripsForward * score_bytes(problem, scores);
  // The second q_and_o is dQ and dO.
  const double backward =
      2 * q_and_o + k_and_v_read + dk_and_dv + kScoreTripsBackward * score_bytes(problem, scores);
  return over_pass(problem, forward, backward) + traffic_around_attention(problem);
}

double modelled_gbps(const Case& problem, Scores scores, double ms) {
  return modelled_traffic_bytes(problem, scores) / (ms * 1e6);
}

double arithmetic_intensity(const Case& problem, Scores scores) {
  return flops(problem) / modelled_traffic_bytes(problem, scores);
}

double modelled_footprint_bytes(const Case& problem, Scores scores) {
  if (problem.scope == Scope::kLayer) {
    const LayerShape shape = layer_shape(problem);
    return static_cast<double>(shape.input_bytes() + shape.output_bytes()) +
           (has_backward(problem) ? 2 : 1) * score_bytes(problem, scores) + extra_bytes(problem, scores);
  }
  const double dense =
      q_and_o_bytes(problem) + k_and_v_bytes(problem, key_slots(problem)) + score_bytes(problem, scores);
  const double v_gaps =
      static_cast<double>(problem.v_stride_mult - 1) *
      tensor_bytes(problem, problem.kv_dtype(), problem.kv_heads * key_slots(problem), problem.value_dim());
  const double mask_bytes =
      problem.mask == Label::kNone ? 0 : static_cast<double>(problem.seq * problem.seq_kv);
  // The backward pass holds a gradient for every tensor.
  return (has_backward(problem) ? 2 : 1) * dense + v_gaps + mask_bytes + extra_bytes(problem, scores);
}

}  // namespace attnbench
