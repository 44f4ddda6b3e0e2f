// Checks the arguments of a call to the kernel API.
#include "api/dispatch.hpp"

#include <algorithm>
#include <cmath>

#include "problem/abi.hpp"
#include "problem/features.hpp"

namespace attnbench::kernels {
namespace {

constexpr int kMlaHeadDim = 576;
constexpr int kMlaValueDim = 512;
constexpr int64_t kMaxStrideBytes = int64_t{1} << 40;  // TMA's limit
constexpr size_t kFirstParamsBytes = offsetof(attnbench_params, d_v) + sizeof(attnbench_tensor);
constexpr size_t kFirstOptionsBytes = offsetof(attnbench_options, kv_sequence_starts) + sizeof(void*);

void check_size(const std::string& name, int64_t value) {
  if (value < 1) throw std::invalid_argument(name + " must be at least 1, not " + std::to_string(value));
  if (value > kMaxLength) throw Unsupported(name + " " + std::to_string(value) + " is above 2^29");
}

void check_channels(const std::string& name, int64_t channels, int step, int most) {
  check_size(name, channels);
  if (channels % step != 0 || channels > most) {
    throw Unsupported(name + " " + std::to_string(channels) + " is not a multiple of " +
                      std::to_string(step) + " up to " + std::to_string(most));
  }
}

void check_head_sizes(const Problem& problem) {
  const int step = is_quantised(problem) ? 16 : 8;
  check_channels("head_dim", problem.head_dim, step, problem.mla ? kMlaHeadDim : kMaxHeadDim);
  check_channels("v_head_dim", problem.value_dim(), step, problem.mla ? kMlaValueDim : kMaxHeadDim);
  if (problem.mla && problem.value_dim() > problem.head_dim)
    throw std::invalid_argument("with mla, v_head_dim must not be above head_dim");
}

// With room for the kernels' factor of log2(e).
bool is_positive_float(double value) {
  return value > 0 && std::isnormal(static_cast<float>(2 * value));
}

void check_struct_sizes(const attnbench_params* params) {
  if (params == nullptr) throw std::invalid_argument("params is null");
  if (params->struct_bytes < kFirstParamsBytes) {
    throw std::invalid_argument("params.struct_bytes is " + std::to_string(params->struct_bytes) +
                                "; set it to sizeof(attnbench_params)");
  }
  const attnbench_options* options = read_prefixed(params).options;
  if (options != nullptr && options->struct_bytes < kFirstOptionsBytes) {
    throw std::invalid_argument("options.struct_bytes is " + std::to_string(options->struct_bytes) +
                                "; set it to sizeof(attnbench_options)");
  }
  if (sets_newer_field(params) || sets_newer_field(options)) {
    throw Unsupported("params sets a field that is newer than this library");
  }
}

void check_options(const Problem& problem) {
  if (index_of(problem.dtype) >= kDtypeTable.size()) {
    throw std::invalid_argument("unknown dtype " + std::to_string(static_cast<int>(problem.dtype)));
  }
  if (problem.causal_align != CausalAlign::kBottomRight && problem.causal_align != CausalAlign::kTopLeft) {
    throw std::invalid_argument("unknown causal_align " +
                                std::to_string(static_cast<int>(problem.causal_align)));
  }
  if (problem.window < 0) throw std::invalid_argument("window must not be negative");
  if (problem.chunk < 0) throw std::invalid_argument("chunk must not be negative");
  if (problem.scale != 0 && !is_positive_float(problem.scale)) {
    throw std::invalid_argument("scale must be a positive number within fp32's range");
  }
  if (problem.softcap != 0 &&
      !(is_positive_float(problem.softcap) && is_positive_float(problem.softmax_scale() / problem.softcap))) {
    throw std::invalid_argument("softcap, and scale / softcap, must be positive numbers within fp32's range");
  }
  if (std::isnan(problem.dropout) || problem.dropout < 0 || problem.dropout >= 1) {
    throw std::invalid_argument("dropout must be at least 0 and below 1");
  }
}

void check_sequences(const Problem& problem) {
  if (problem.sequence_starts == nullptr) {
    if (problem.sequences != 0) throw std::invalid_argument("sequences is set, but sequence_starts is null");
    if (problem.kv_sequence_starts != nullptr) {
      throw std::invalid_argument("kv_sequence_starts is set, but sequence_starts is null");
    }
    return;
  }
  check_size("sequences", problem.sequences);
  if (problem.kv_starts != nullptr || problem.kv_lengths != nullptr) {
    throw std::invalid_argument("packed sequences cannot have kv_starts or kv_lengths");
  }
  if (!is_paged(problem) && problem.kv_sequence_starts == nullptr && problem.seq != problem.seq_kv) {
    throw std::invalid_argument("packed sequences need seq equal to seq_kv, or kv_sequence_starts");
  }
}

void check_paging(const Problem& problem) {
  const PageTable& table = problem.page_table;
  if (problem.page_size == 0 && table.entries == nullptr) return;
  check_size("paging.page_size", problem.page_size);
  check_size("paging.pages", problem.k.batch);
  check_size("paging.table_width", table.width);
  if (table.stride < 0) throw std::invalid_argument("paging.table_stride must not be negative");
  if (problem.kv_starts != nullptr || problem.kv_lengths != nullptr)
    throw std::invalid_argument("a paged cache has paging.lengths, and cannot have kv_starts or kv_lengths");
}

void check_quantisation(const Problem& problem, int64_t kv_dtype) {
  if (kv_dtype != 0 && kv_dtype != ATTNBENCH_E4M3)
    throw std::invalid_argument("kv_dtype must be 0 or ATTNBENCH_E4M3, not " + std::to_string(kv_dtype));
  if (problem.q_scale.data != nullptr && problem.dtype != Dtype::kE4m3)
    throw std::invalid_argument("q_scale is set, but Q is not in e4m3");
  if ((problem.k_scale.data != nullptr || problem.v_scale.data != nullptr) && !is_quantised(problem))
    throw std::invalid_argument("k_scale or v_scale is set, but K and V are not in e4m3");
}

// Kernels count tiles, of 16 rows or more, in an int. A serving kernel starts one for each request.
void check_tile_count(const Problem& problem) {
  const int64_t tokens = std::max(problem.seq, is_paged(problem) ? 0 : problem.seq_kv);
  const int64_t tiles_a_head =
      ceil_div<int64_t>(tokens, kWarpRows) + std::max<int64_t>(problem.sequences - 1, 0);
  if (problem.batch * problem.heads > 2 * int64_t{kMaxLength} / tiles_a_head)
    throw Unsupported("batch x heads x seq is above 2^34");
}

void check_tensor(const std::string& name, const TensorView& view) {
  const attnbench_tensor& tensor = view.tensor;
  if (tensor.data == nullptr) throw std::invalid_argument(name + " is null");
  if (reinterpret_cast<uintptr_t>(tensor.data) % 16 != 0)
    throw Unsupported(name + " is not aligned to 16 bytes");
  const int64_t bytes = element_bytes(view.dtype);
  const auto check_stride = [&](const char* axis, int64_t stride, int64_t extent) {
    if (extent == 1) return;
    if (stride <= 0 || stride >= kMaxStrideBytes / bytes || stride * bytes % 16 != 0) {
      throw Unsupported(name + "'s " + axis + " stride of " + std::to_string(stride) +
                        " elements is not a positive multiple of 16 bytes below 2^40");
    }
  };
  check_stride("batch", tensor.batch_stride, view.batch);
  check_stride("head", tensor.head_stride, view.heads);
  check_stride("token", tensor.token_stride, view.tokens);
}

}  // namespace

Problem read_problem(const attnbench_params* params) {
  check_struct_sizes(params);
  Problem problem = from_abi(*params);
  check_options(problem);
  check_head_sizes(problem);
  check_quantisation(problem, read_prefixed(read_prefixed(params).options).kv_dtype);
  check_paging(problem);
  if (is_paged(problem)) {
    problem.kv_sequence_starts = nullptr;
    problem.seq_kv = std::min<int64_t>(problem.page_table.width * problem.page_size, kMaxLength);
  }
  check_sequences(problem);
  check_size("batch", problem.batch);
  check_size("heads", problem.heads);
  check_size("kv_heads", problem.kv_heads);
  check_size("seq", problem.seq);
  check_size("seq_kv", problem.seq_kv);
  if (problem.heads % problem.kv_heads != 0) {
    throw std::invalid_argument("heads " + std::to_string(problem.heads) + " is not a multiple of kv_heads " +
                                std::to_string(problem.kv_heads));
  }
  check_tile_count(problem);
  if (const std::string_view missing = missing_feature(problem, kLibraryFeatures); !missing.empty()) {
    throw Unsupported("the fused kernels do not support " + std::string(missing));
  }
  return problem;
}

void check_has_backward(const Problem& problem) {
  if (is_paged(problem)) throw Unsupported("a paged cache has no backward pass");
  if (problem.mla) throw Unsupported("mla has no backward pass");
  if (is_quantised(problem)) throw Unsupported("e4m3 has no backward pass");
}

void check_tensors(const Problem& problem, Pass pass) {
  if (is_paged(problem) && (problem.page_table.entries == nullptr || problem.page_table.lengths == nullptr))
    throw std::invalid_argument("paging.table or paging.lengths is null");
  check_tensor("q", problem.q);
  check_tensor("k", problem.k);
  check_tensor("v", problem.v);
  check_tensor("o", problem.o);
  if (pass == Pass::kFwd) return;
  if (problem.lse == nullptr)
    throw std::invalid_argument("lse is null; the backward pass needs the forward's");
  check_tensor("d_o", problem.d_o);
  check_tensor("d_q", problem.d_q);
  check_tensor("d_k", problem.d_k);
  check_tensor("d_v", problem.d_v);
}

}  // namespace attnbench::kernels
