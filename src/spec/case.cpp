#include "spec/case.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "base/input_error.hpp"
#include "spec/axes.hpp"
#include "spec/layer_shape.hpp"
#include "spec/pages.hpp"

namespace attnbench {
namespace {

constexpr double kMostTensorBytes = 0x1p56;
constexpr double kMostScores = 0x1p58;
// Dropout rounds its probability to a multiple of 2^-16.
constexpr double kLeastDropout = 0x1p-17;

// The pairs (i, j) with j - i <= offset.
std::int64_t pairs_up_to(const Attention& c, std::int64_t offset) {
  // The sum of min(t, seq_kv) for t from 1 to n: a triangle, then full rows.
  const auto ramp = [&](std::int64_t n) {
    const std::int64_t side = std::clamp<std::int64_t>(n, 0, c.seq_kv);
    return side * (side + 1) / 2 + std::max<std::int64_t>(n - c.seq_kv, 0) * c.seq_kv;
  };
  offset = std::clamp(offset, -c.seq, c.seq_kv);
  return ramp(c.seq + offset) - ramp(offset);
}

// The pairs in the band among some of the queries and keys.
std::int64_t pairs_among(const Attention& c, const KeyRange& queries, const KeyRange& keys) {
  const Attention part = {.seq = queries.size(), .seq_kv = keys.size()};
  const KeyOffsets offsets = c.key_offsets();
  const std::int64_t shift = queries.begin - keys.begin - 1;
  return pairs_up_to(part, offsets.high + shift) - pairs_up_to(part, offsets.low + shift);
}

std::int64_t band_pairs(const Attention& c) {
  if (c.chunk == 0) return pairs_among(c, {0, c.seq}, {0, c.seq_kv});
  const auto in_chunk = [&](std::int64_t index) {
    const std::int64_t key = index * c.chunk;
    const std::int64_t query = key - c.diagonal();
    return pairs_among(c, {std::max<std::int64_t>(query, 0), std::min(query + c.chunk, c.seq)},
                       {key, std::min(key + c.chunk, c.seq_kv)});
  };
  // Of the chunks that hold both diagonals and keys, those between the first and the last are alike.
  const std::int64_t first = std::max<std::int64_t>(c.diagonal(), 0) / c.chunk;
  const std::int64_t last = (std::min(c.diagonal() + c.seq, c.seq_kv) - 1) / c.chunk;
  if (first == last) return in_chunk(first);
  return in_chunk(first) + (last - first - 1) * in_chunk(first + 1) + in_chunk(last);
}

double product(std::initializer_list<std::int64_t> factors) {
  double result = 1;
  for (const std::int64_t factor : factors) result *= static_cast<double>(factor);
  return result;
}

// `subject` ends in its verb.
void refuse_axes(const Case& c, std::string_view subject, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!axis_named(name).is_implied(c)) throw InputError(fmt::format("{} no {}", subject, name));
  }
}

void validate_keys_and_values(const Case& c) {
  if (c.mla && c.value_dim() > c.head_dim) {
    throw InputError(
        fmt::format("under mla V is a part of K, so v_head_dim ({}) cannot be over head_dim ({})",
                    c.value_dim(), c.head_dim));
  }
  if (c.plain_kv_dtype.value_or(c.dtype) != c.dtype) {
    throw InputError(fmt::format("kv_dtype {} is neither e4m3 nor the dtype, {}",
                                 to_string(*c.plain_kv_dtype), to_string(c.dtype)));
  }
  if (c.quantised_kv && element_bytes(c.dtype) > 2)
    throw InputError(fmt::format("kv_dtype e4m3 needs the dtype f16 or bf16, not {}", to_string(c.dtype)));
  if (!is_paged(c)) return;
  refuse_axes(c, "pages take", {"dropout", "block_mask", "mask"});
  const auto [sequences, width] = table_shape(c);
  if (product({sequences, width}) > kMostTableEntries) {
    throw InputError(fmt::format("page_size {} needs a page table of {} x {} entries: the most is {}",
                                 c.page_size, sequences, width, kMostTableEntries));
  }
}

}  // namespace

Case padded(Case c) {
  if (c.pattern.sequences == 0) return c;
  c.batch *= c.pattern.sequences;
  c.seq = c.pattern.longest;
  c.seq_kv = c.pattern.longest_keys;
  return c;
}

Case canonical(Case c) {
  for (std::int64_t Attention::*limit : {&Attention::window, &Attention::chunk}) {
    Attention unlimited = padded(c);
    // Requests' diagonals lie anywhere in their chunks, so there neither limit stands in for the other.
    if (has_requests(c)) unlimited.window = unlimited.chunk = 0;
    Attention limited = unlimited;
    limited.*limit = c.*limit;
    unlimited.*limit = 0;
    if (band_pairs(limited) == band_pairs(unlimited)) c.*limit = 0;
  }
  if (c.v_head_dim == c.head_dim) c.v_head_dim = 0;
  if (c.plain_kv_dtype == c.dtype) c.plain_kv_dtype.reset();
  if (c.dtype == Dtype::kE4m3) c.quantised_kv = false;
  if (c.mla) c.v_stride_mult = 1;
  if (c.dropout < kLeastDropout) c.dropout = 0;
  if (static_cast<float>(c.scale) == static_cast<float>(c.default_scale())) c.scale = 0;
  if (c.seq == c.seq_kv || (!c.causal && c.window == 0 && c.chunk == 0))
    c.causal_align = CausalAlign::kBottomRight;
  if (!has_backward(c)) c.deterministic = false;
  if (c.scope == Scope::kLayer) {  // the QKV projection fixes the strides
    c.layout = Layout::kBshd;
    c.v_stride_mult = 1;
  }
  return c;
}

void validate(const Case& c) {
  validate_axes(c);
  if (c.heads % c.kv_heads != 0) {
    throw InputError(fmt::format("heads ({}) is not a multiple of kv_heads ({})", c.heads, c.kv_heads));
  }
  if (has_requests(c)) refuse_axes(c, "requests take", {"lengths", "dropout", "block_mask", "mask"});
  validate_keys_and_values(c);
  const std::int64_t bytes = element_bytes(info_of(c.dtype).output);
  const auto overflows = [&](const Case& s) {
    const std::int64_t channels = std::max(s.head_dim, s.value_dim());
    const std::int64_t slots = s.seq_kv + (1 + kSparePages) * s.page_size;
    return product({s.batch, s.heads, s.seq, channels, bytes}) >= kMostTensorBytes ||
           product({s.batch, s.heads, slots, channels, s.v_stride_mult, bytes}) >= kMostTensorBytes ||
           product({s.batch, s.heads, s.seq, s.seq_kv}) >= kMostScores;
  };
  if (overflows(c) || overflows(padded(c))) {
    throw InputError(fmt::format("too large, its sizes would overflow: {}", describe(c)));
  }
  if (c.scope != Scope::kLayer) return;
  if (c.dtype == Dtype::kE4m3) throw InputError("scope layer does not take dtype e4m3");
  validate_layer(c);
}

std::int64_t visible_pairs(const Case& c) {
  return has_pattern(c) ? c.pattern.pairs : band_pairs(c);
}

std::int64_t seen_keys(const Case& c) {
  if (has_requests(c)) return c.pattern.keys.value_or(c.seq_kv);
  const std::int64_t in_band = c.keys_in_reach(c.seq - 1).end - c.keys_in_reach(0).begin;
  return std::min({in_band, visible_pairs(c), c.pattern.keys.value_or(in_band)});
}

double flops(const Case& c) {
  // A pair takes part in S and O forward, and in S, dQ, dK, dP and dV backward, at two FLOPs a channel.
  const std::int64_t forward = c.pass == Pass::kBwd ? 0 : c.head_dim + c.value_dim();
  const std::int64_t backward = has_backward(c) ? 3 * c.head_dim + 2 * c.value_dim() : 0;
  const double attention = product({2, forward + backward, visible_pairs(c), c.batch, c.heads});
  return c.scope == Scope::kLayer ? attention + layer_gemm_flops(c) : attention;
}

}  // namespace attnbench
