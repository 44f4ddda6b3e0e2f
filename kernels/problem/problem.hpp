// The one description of an attention problem, for the harness, the references, the planner and device code.
#pragma once

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "geometry/basics.hpp"
#include "problem/dtype.hpp"

namespace attnbench {

enum class CausalAlign : int32_t { kBottomRight = ATTNBENCH_BOTTOM_RIGHT, kTopLeft = ATTNBENCH_TOP_LEFT };
enum class Pass : int32_t { kFwd = ATTNBENCH_FWD, kBwd = ATTNBENCH_BWD, kFwdBwd = ATTNBENCH_FWD_BWD };
enum class Layout : int32_t { kBshd = ATTNBENCH_BSHD, kBhsd = ATTNBENCH_BHSD };

// Query i sees the keys [i + low, i + high), as far as they exist.
struct KeyOffsets {
  int64_t low;
  int64_t high;
};

// The keys [begin, end).
struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t size() const { return end - begin; }
};

// The chunk of `chunk` keys that holds this diagonal. One that lies before the first key has none.
ATTNBENCH_HOST_DEVICE KeyRange chunk_around(int64_t diagonal, int64_t chunk) {
  if (diagonal < 0) return {};
  return {diagonal / chunk * chunk, diagonal / chunk * chunk + chunk};
}

// Which attention is computed: its sizes and options. A Problem adds the memory, and a Case how it is timed.
struct Attention {
  int64_t batch = 1;
  int64_t heads = 16;
  int64_t kv_heads = 16;
  int64_t seq = 1;
  int64_t seq_kv = 1;
  int64_t head_dim = 64;
  Dtype dtype = Dtype::kF16;
  bool causal = false;
  CausalAlign causal_align = CausalAlign::kBottomRight;
  int64_t window = 0;  // 0 is no limit
  Pass pass = Pass::kFwd;
  Layout layout = Layout::kBshd;
  bool deterministic = false;
  double dropout = 0;
  double scale = 0;        // 0 is the default; compute with softmax_scale()
  int64_t v_head_dim = 0;  // 0 is head_dim; compute with value_dim()
  double softcap = 0;
  bool sinks = false;
  int64_t chunk = 0;
  int64_t page_size = 0;  // 0 is contiguous
  bool mla = false;
  bool quantised_kv = false;  // K and V alone are in e4m3, under 16-bit queries

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Dtype kv_dtype() const { return quantised_kv ? Dtype::kE4m3 : dtype; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t value_dim() const {
    return v_head_dim != 0 ? v_head_dim : head_dim;
  }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t group() const { return heads / kv_heads; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t query_rows() const { return batch * heads * seq; }

  // Query i's diagonal is key i + diagonal().
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int64_t diagonal() const {
    return causal_align == CausalAlign::kBottomRight ? seq_kv - seq : 0;
  }

  // What `causal` and `window` leave visible.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE KeyOffsets key_offsets() const {
    const int64_t reach = window > 0 && window < seq + seq_kv ? window : seq + seq_kv;
    return {diagonal() - reach + 1, diagonal() + (causal ? 1 : reach)};
  }

  // What `chunk` leaves of those, as far as they exist. Neither end falls from one query to the next.
  [[nodiscard]] KeyRange keys_in_reach(int64_t query) const {
    const KeyOffsets offsets = key_offsets();
    const KeyRange own = chunk == 0 ? KeyRange{0, seq_kv} : chunk_around(query + diagonal(), chunk);
    const int64_t begin = std::min(std::max(query + offsets.low, own.begin), seq_kv);
    return {begin, std::clamp(std::min(query + offsets.high, own.end), begin, seq_kv)};
  }

  [[nodiscard]] double default_scale() const { return 1 / std::sqrt(static_cast<double>(head_dim)); }
  [[nodiscard]] double softmax_scale() const { return scale != 0 ? scale : default_scale(); }

  auto operator<=>(const Attention&) const = default;
};

constexpr bool has_backward(const Attention& attention) {
  return attention.pass != Pass::kFwd;
}

ATTNBENCH_HOST_DEVICE bool is_paged(const Attention& attention) {
  return attention.page_size > 0;
}

// Whether any tensor is in e4m3.
constexpr bool is_quantised(const Attention& attention) {
  return attention.kv_dtype() == Dtype::kE4m3;
}

constexpr bool has_dropout(const Attention& attention) {
  return attention.dropout > 0;
}

// A tensor with its extents.
struct TensorView {
  attnbench_tensor tensor;
  Dtype dtype;
  int64_t batch;
  int64_t heads;
  int64_t tokens;
  int64_t head_dim;
};

// One token of one head: head_dim elements.
struct RowId {
  int64_t batch;
  int64_t head;
  int64_t token;
};

ATTNBENCH_HOST_DEVICE int64_t row_count(const TensorView& view) {
  return view.batch * view.heads * view.tokens;
}

// Rows are numbered in the order of a dense [batch, heads, tokens] array.
ATTNBENCH_HOST_DEVICE RowId row_at(const TensorView& view, int64_t number) {
  return {number / view.tokens / view.heads, number / view.tokens % view.heads, number % view.tokens};
}

inline std::byte* row_address(const TensorView& view, const RowId& row) {
  const attnbench_tensor& tensor = view.tensor;
  const int64_t offset =
      row.batch * tensor.batch_stride + row.head * tensor.head_stride + row.token * tensor.token_stride;
  return static_cast<std::byte*>(tensor.data) + offset * element_bytes(view.dtype);
}

constexpr TensorView sink_view(const Attention& attention, void* data) {
  return {{data, attention.heads, attention.heads, attention.heads}, Dtype::kF32, 1, 1, 1, attention.heads};
}

// attnbench_paging, but for the size and the number of the pages, which K's view has.
struct PageTable {
  const int32_t* entries = nullptr;
  int64_t width = 0;
  int64_t stride = 0;
  const int32_t* lengths = nullptr;
};

// Every pointer is memory of the device that computes it. attnbench/types.h says what each one holds.
struct Problem : Attention {
  TensorView q{};
  TensorView k{};  // in a paged cache, `batch` counts its pages and `tokens` is page_size
  TensorView v{};
  TensorView o{};
  TensorView d_o{};  // these four have no memory without a backward pass
  TensorView d_q{};
  TensorView d_k{};
  TensorView d_v{};
  TensorView sink_logits{};  // one row in fp32, with a channel for each query head
  TensorView d_sinks{};

  const int32_t* sequence_starts = nullptr;
  const int32_t* kv_sequence_starts = nullptr;
  int64_t sequences = 0;
  int64_t longest_sequence = 0;  // the kernel API is told neither of these
  int64_t longest_kv_sequence = 0;
  const uint8_t* block_mask = nullptr;
  const uint8_t* mask = nullptr;
  uint64_t dropout_seed = 0;
  PageTable page_table{};
  attnbench_scale q_scale{};
  attnbench_scale k_scale{};
  attnbench_scale v_scale{};  // K's, under `mla`

  // Only the kernel API has these.
  float* lse = nullptr;
  const float* d_lse = nullptr;
  const int32_t* kv_starts = nullptr;
  const int32_t* kv_lengths = nullptr;
  const uint64_t* device_dropout_seed = nullptr;
  std::string_view variant{};  // empty for the automatic choice
};

ATTNBENCH_HOST_DEVICE_INLINE float sink_of(const Problem& problem, int64_t head) {
  return static_cast<const float*>(problem.sink_logits.tensor.data)[head];
}

constexpr bool is_packed(const Problem& problem) {
  return problem.sequences > 0;
}

}  // namespace attnbench
