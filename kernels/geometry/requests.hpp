// A batch as a list of requests, each with its own queries and keys, and where those keys lie.
#pragma once

#include "geometry/segments.hpp"
#include "problem/problem.hpp"

namespace attnbench::kernels {

struct Request {
  int batch;
  int diagonal;  // token t's is key t + diagonal
  Range tokens;  // of its batch entry
  Range keys;    // likewise; in a paged cache they count from 0
};

// Whatever the offsets and lengths hold, a request stays within its tensors and its row of the page table.
struct Requests {
  // The ends of a range for each request, of which either may be null.
  struct Offsets {
    const int32_t* begins;
    const int32_t* ends;

    [[nodiscard]] ATTNBENCH_HOST_DEVICE Range read(int index, int most) const {
      return {begins != nullptr ? begins[index] : 0, ends != nullptr ? ends[index] : most};
    }
  };

  Offsets query_offsets;
  Offsets key_offsets;
  bool keys_are_packed;  // so that every batch entry has the same offsets, as its queries do
  int count;
  Divisor an_entry;  // requests in each batch entry
  int most_tokens;
  int most_keys;
  int reach;  // a query sees keys less than this far from its diagonal
  Divisor chunk;
  bool chunked;
  bool causal;
  bool top_left;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Request operator[](int index) const {
    const int own = an_entry.remainder(index);
    // All four are read before any is used.
    const Range given_tokens = query_offsets.read(own, most_tokens);
    const Range given_keys = key_offsets.read(keys_are_packed ? own : index, most_keys);
    const Range tokens = cut(given_tokens, most_tokens);
    const Range keys = cut(given_keys, most_keys);
    // Bounds leave a top-left diagonal where it is.
    const int first_diagonal = keys_are_packed ? keys.begin : 0;
    return {an_entry.quotient(index), top_left ? first_diagonal - tokens.begin : keys.end - tokens.end,
            tokens, keys};
  }

  // Neither end falls from one token to the next. A token outside the request sees what the nearest one does.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_by(const Request& request, int token) const {
    const int diagonal = clamped(token, request.tokens.begin, request.tokens.end - 1) + request.diagonal;
    const Range keys = request.keys;
    Range seen{diagonal - reach + 1, diagonal + (causal ? 1 : reach)};
    if (__builtin_expect(chunked, 0)) seen = seen.within(chunk_of(diagonal, keys.begin, chunk));
    return {clamped(seen.begin, keys.begin, keys.end), clamped(seen.end, keys.begin, keys.end)};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_by_any(const Request& request, Range tokens) const {
    return {seen_by(request, tokens.begin).begin, seen_by(request, tokens.end - 1).end};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_by_all(const Request& request, Range tokens) const {
    return {seen_by(request, tokens.end - 1).begin, seen_by(request, tokens.begin).end};
  }

 private:
  static ATTNBENCH_HOST_DEVICE Range cut(Range given, int most) {
    const int begin = clamped(given.begin, 0, most);
    return {begin, clamped(given.end, begin, most)};
  }
};

// The lengths are at most kMaxLength.
constexpr Requests requests_of(const Problem& problem) {
  constexpr int64_t kNoWindow = 2 * kMaxLength - 1;
  const bool paged = is_paged(problem);
  const int64_t an_entry = larger<int64_t>(problem.sequences, 1);
  const int32_t* key_starts =
      problem.kv_sequence_starts != nullptr ? problem.kv_sequence_starts : problem.sequence_starts;
  const int64_t most_keys = paged ? problem.page_table.width * problem.page_size : problem.seq_kv;
  const auto packed = [](const int32_t* starts) {
    return Requests::Offsets{starts, starts != nullptr ? starts + 1 : nullptr};
  };
  const bool keys_are_packed = !paged && key_starts != nullptr;
  const Requests::Offsets bounds{problem.kv_starts, paged ? problem.page_table.lengths : problem.kv_lengths};
  return {.query_offsets = packed(problem.sequence_starts),
          .key_offsets = keys_are_packed ? packed(key_starts) : bounds,
          .keys_are_packed = keys_are_packed,
          .count = static_cast<int>(problem.batch * an_entry),
          .an_entry = Divisor(static_cast<int>(an_entry)),
          .most_tokens = static_cast<int>(problem.seq),
          .most_keys = static_cast<int>(smaller<int64_t>(most_keys, kMaxLength)),
          .reach = static_cast<int>(problem.window > 0 ? smaller(problem.window, kNoWindow) : kNoWindow),
          .chunk = Divisor(static_cast<int>(clamped<int64_t>(problem.chunk, 1, kMaxLength))),
          .chunked = problem.chunk != 0,
          .causal = problem.causal,
          .top_left = problem.causal_align == CausalAlign::kTopLeft};
}

// A key's row in K or V. In a contiguous tensor the page is a batch entry.
struct CacheSlot {
  int page;
  int token;
};

struct PageLookup {
  const int32_t* table;  // null for contiguous keys
  int64_t stride;
  Divisor page_size;
  int pages;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE const int32_t* row(int request) const {
    return table + request * stride;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE CacheSlot slot(int request, int batch, int key) const {
    return {table == nullptr ? batch : row(request)[page_size.quotient(key)], token_of(key)};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int token_of(int key) const {
    return table == nullptr ? key : page_size.remainder(key);
  }

  // A page that does not exist reads as zeros.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool holds(int page) const { return Range{0, pages}.holds(page); }
};

constexpr PageLookup page_lookup(const Problem& problem) {
  const bool paged = is_paged(problem);
  return {paged ? problem.page_table.entries : nullptr, problem.page_table.stride,
          Divisor(paged ? static_cast<int>(problem.page_size) : 1), static_cast<int>(problem.k.batch)};
}

}  // namespace attnbench::kernels
