#include "api/problem.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

namespace attnbench::kernels {
namespace {

constexpr int kMaxHeadDim = 256;
constexpr int64_t kMaxStrideBytes = int64_t{1} << 40;  // TMA's limit
constexpr size_t kFirstParamsBytes = offsetof(attnbench_params, d_v) + sizeof(attnbench_tensor);

int read_size(const std::string& name, int64_t value) {
  if (value < 1) throw std::invalid_argument(name + " must be at least 1, not " + std::to_string(value));
  if (value > kMaxLength) throw Unsupported(name + " " + std::to_string(value) + " is above 2^29");
  return static_cast<int>(value);
}

attnbench_params read_params(const attnbench_params* given) {
  if (given == nullptr) throw std::invalid_argument("params is null");
  if (given->struct_bytes < kFirstParamsBytes) {
    throw std::invalid_argument("params.struct_bytes is " + std::to_string(given->struct_bytes) +
                                "; set it to sizeof(attnbench_params)");
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  const size_t known = std::min(given->struct_bytes, sizeof(attnbench_params));
  if (std::any_of(bytes + known, bytes + given->struct_bytes, [](unsigned char byte) { return byte != 0; })) {
    throw Unsupported("params sets a field that is newer than this library");
  }
  attnbench_params params{};
  std::memcpy(&params, given, known);
  return params;
}

void check_options(const attnbench_params& params) {
  if (params.dtype < ATTNBENCH_F16 || params.dtype > ATTNBENCH_TF32) {
    throw std::invalid_argument("unknown dtype " + std::to_string(params.dtype));
  }
  if (params.causal_align != ATTNBENCH_BOTTOM_RIGHT && params.causal_align != ATTNBENCH_TOP_LEFT) {
    throw std::invalid_argument("unknown causal_align " + std::to_string(params.causal_align));
  }
  if (params.window < 0) throw std::invalid_argument("window must not be negative");
  if (params.scale != 0 && (params.scale < 0 || !std::isnormal(static_cast<float>(2 * params.scale)))) {
    throw std::invalid_argument("scale must be a positive number within fp32's range");
  }
}

void check_pattern(const attnbench_params& params) {
  const attnbench_pattern& pattern = params.pattern;
  if (std::isnan(pattern.dropout) || pattern.dropout < 0 || pattern.dropout >= 1) {
    throw std::invalid_argument("dropout must be at least 0 and below 1");
  }
  if (pattern.sequence_starts == nullptr) {
    if (pattern.sequences != 0) throw std::invalid_argument("sequences is set, but sequence_starts is null");
    return;
  }
  read_size("sequences", pattern.sequences);
  if (params.seq != params.seq_kv) throw std::invalid_argument("packed sequences need seq equal to seq_kv");
}

void check_tensor(const Problem& problem, const std::string& name, const attnbench_tensor& tensor, int heads,
                  int tokens) {
  if (tensor.data == nullptr) throw std::invalid_argument(name + " is null");
  if (reinterpret_cast<uintptr_t>(tensor.data) % 16 != 0)
    throw Unsupported(name + " is not aligned to 16 bytes");
  const int64_t element_bytes = problem.dtype == ATTNBENCH_F16 || problem.dtype == ATTNBENCH_BF16 ? 2 : 4;
  const auto check_stride = [&](const char* axis, int64_t stride, int extent) {
    if (extent == 1) return;
    if (stride <= 0 || stride >= kMaxStrideBytes / element_bytes || stride * element_bytes % 16 != 0) {
      throw Unsupported(name + "'s " + axis + " stride of " + std::to_string(stride) +
                        " elements is not a positive multiple of 16 bytes below 2^40");
    }
  };
  check_stride("batch", tensor.batch_stride, problem.batch);
  check_stride("head", tensor.head_stride, heads);
  check_stride("token", tensor.token_stride, tokens);
}

}  // namespace

Problem read_problem(const attnbench_params* params) {
  Problem problem{};
  problem.params = read_params(params);
  const attnbench_params& given = problem.params;
  check_options(given);
  check_pattern(given);
  problem.dtype = static_cast<attnbench_dtype>(given.dtype);
  problem.batch = read_size("batch", given.batch);
  problem.heads = read_size("heads", given.heads);
  problem.kv_heads = read_size("kv_heads", given.kv_heads);
  problem.seq = read_size("seq", given.seq);
  problem.seq_kv = read_size("seq_kv", given.seq_kv);
  problem.head_dim = read_size("head_dim", given.head_dim);
  if (problem.heads % problem.kv_heads != 0) {
    throw std::invalid_argument("heads " + std::to_string(problem.heads) + " is not a multiple of kv_heads " +
                                std::to_string(problem.kv_heads));
  }
  if (problem.head_dim % 8 != 0 || problem.head_dim > kMaxHeadDim) {
    throw Unsupported("head_dim " + std::to_string(problem.head_dim) + " is not a multiple of 8 up to 256");
  }
  // Kernels count tiles, of 16 rows or more, in an int.
  const int64_t tiles_a_head = ceil_div(std::max(problem.seq, problem.seq_kv), kWarpRows);
  if (int64_t{problem.batch} * problem.heads > 2 * int64_t{kMaxLength} / tiles_a_head) {
    throw Unsupported("batch x heads x seq is above 2^34");
  }
  const int diagonal = given.causal_align == ATTNBENCH_BOTTOM_RIGHT ? problem.seq_kv - problem.seq : 0;
  problem.pattern = make_pattern(
      make_band(problem.seq, problem.seq_kv, given.causal != 0, diagonal, given.window), given.pattern);
  const double scale = given.scale != 0 ? given.scale : 1 / std::sqrt(problem.head_dim);
  problem.scale = static_cast<float>(scale);
  problem.scale_log2 = static_cast<float>(scale * std::numbers::log2e);
  if (given.variant != nullptr) problem.variant = given.variant;
  return problem;
}

void check_tensors(const Problem& problem, Pass pass) {
  const attnbench_params& params = problem.params;
  check_tensor(problem, "q", params.q, problem.heads, problem.seq);
  check_tensor(problem, "k", params.k, problem.kv_heads, problem.seq_kv);
  check_tensor(problem, "v", params.v, problem.kv_heads, problem.seq_kv);
  check_tensor(problem, "o", params.o, problem.heads, problem.seq);
  if (pass == Pass::kForward) return;
  if (params.lse == nullptr)
    throw std::invalid_argument("lse is null; the backward pass needs the forward's");
  check_tensor(problem, "d_o", params.d_o, problem.heads, problem.seq);
  check_tensor(problem, "d_q", params.d_q, problem.heads, problem.seq);
  check_tensor(problem, "d_k", params.d_k, problem.kv_heads, problem.seq_kv);
  check_tensor(problem, "d_v", params.d_v, problem.kv_heads, problem.seq_kv);
}

}  // namespace attnbench::kernels
