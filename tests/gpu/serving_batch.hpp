// A batch of requests as a server holds it, for tests of the kernel API: the memory and its addresses are
// fixed, and the lengths and the page table change from step to step.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "attnbench/attention.h"
#include "bench/buffer.hpp"
#include "cuda/gpu.hpp"
#include "problem/abi.hpp"

namespace attnbench {

struct Request {
  int32_t queries;
  int32_t keys;  // in a paged cache it may be out of range, and is then what the kernel is told
};

// The axes of a cache in memory, outermost first.
enum class CacheOrder {
  kApart,       // [K or V, pages, tokens, heads, channels]
  kSideBySide,  // [pages, heads, tokens, K's channels and then V's], as in vLLM
  kPageByPage,  // [pages, K or V, tokens, heads, channels], as in FlashInfer
  kHeadByHead,  // [K or V, heads, pages, tokens, channels]
};

struct ServingLayout {
  CacheOrder order = CacheOrder::kApart;
  int64_t table_width = 0;  // 0 fits the longest request
  int64_t spare_pages = 3;
  bool stacked = false;  // the requests, which have as many queries each, are the entries of a dense batch
};

class ServingBatch {
 public:
  // `shape` gives the heads, dtypes and options. Later steps have as many requests and queries as `first`,
  // and no more pages.
  ServingBatch(cuda::Gpu& gpu, const Attention& shape, std::span<const Request> first,
               const ServingLayout& layout = {})
      : gpu_(gpu), layout_(layout), problem_{shape} {
    Problem& p = problem_;
    p.sequences = std::ssize(first);
    p.seq = p.seq_kv = 0;
    int64_t pages = layout.spare_pages;
    for (const Request& request : first) {
      if (is_paged(p) && layout.table_width == 0)
        layout_.table_width = std::max(layout_.table_width, pages_for(request.keys));
      p.seq += request.queries;
      p.seq_kv += keys_of(request);
      if (is_paged(p)) pages += pages_for(keys_of(request));
    }
    p.q = dense_queries(p.dtype, p.head_dim);
    p.o = dense_queries(info_of(p.dtype).output, p.value_dim());
    lay_out_cache(is_paged(p) ? pages : 1, is_paged(p) ? p.page_size : p.seq_kv);
    p.sequence_starts = allocate<int32_t>(p.sequences + 1);
    p.kv_sequence_starts = allocate<int32_t>(p.sequences + 1);
    if (is_paged(p)) {
      const int64_t stride = layout_.table_width + kTableGap;
      p.page_table = {allocate<int32_t>(p.sequences * stride), layout_.table_width, stride,
                      allocate<int32_t>(p.sequences)};
    }
    if (p.sinks) p.sink_logits = sink_view(p, allocate<float>(p.heads));
    if (p.dtype == Dtype::kE4m3) p.q_scale = draw_scales();
    if (is_quantised(p)) p.k_scale = draw_scales();
    if (is_quantised(p)) p.v_scale = p.mla ? p.k_scale : draw_scales();
    step(first);
  }

  const Problem& problem() const { return problem_; }

  // Draws new values and a new page table, with NaN wherever no key lies.
  void step(std::span<const Request> requests) {
    query_starts_ = {0};
    std::vector<int32_t> key_starts = {0};
    for (const Request& request : requests) {
      query_starts_.push_back(query_starts_.back() + request.queries);
      key_starts.push_back(key_starts.back() + keys_of(request));
    }
    ASSERT_EQ(std::ssize(requests), problem_.sequences);
    ASSERT_EQ(query_starts_.back(), problem_.seq);
    upload(problem_.sequence_starts, query_starts_);
    upload(problem_.kv_sequence_starts, key_starts);
    fill(problem_.q);
    fill(problem_.k);
    if (!problem_.mla) fill(problem_.v);
    if (problem_.sinks) fill(problem_.sink_logits);
    if (is_paged(problem_)) deal_pages(requests);
  }

  // Of every fourth pair of a request and a KV head, from the given one on.
  void set_scales(attnbench_scale Problem::*scale, size_t first, float value) {
    std::vector<float> scales(problem_.sequences * problem_.kv_heads);
    gpu_.download(scales.data(), (problem_.*scale).data, scales.size() * sizeof(float));
    for (size_t i = first; i < scales.size(); i += 4) scales[i] = value;
    upload((problem_.*scale).data, scales);
  }

  // Plans, and returns a call that only enqueues. It holds its own workspace.
  std::function<void()> forward(const char* variant) const {
    auto abi = std::make_shared<AbiProblem<attnbench_params>>(as_given());
    abi->get()->variant = variant;
    attnbench_plan plan{.struct_bytes = sizeof(attnbench_plan)};
    require_ok(attnbench_plan_forward(abi->get(), &plan));
    auto workspace = std::make_shared<Buffer>(gpu_, plan.workspace_bytes);
    return [this, abi, workspace] {
      workspace->fill(kPoison);
      gpu_.fill_bytes(problem_.o.tensor.data, kPoison, output_bytes());
      require_ok(attnbench_forward(abi->get(), workspace->data(), workspace->bytes(), gpu_.stream()));
    };
  }

  std::vector<uint8_t> output_bits() const {
    std::vector<uint8_t> bits(output_bytes());
    gpu_.download(bits.data(), problem_.o.tensor.data, bits.size());
    return bits;
  }

  // Each request on its own, since a long one has far smaller results than a short one.
  void expect_right() const {
    std::vector<RowId> rows;
    for (int64_t token = 0; token < problem_.seq; ++token) {
      for (int64_t head = 0; head < problem_.heads; ++head) rows.push_back({0, head, token});
    }
    const std::vector<float> actual = gpu_.gather_rows(problem_.o, rows);
    const std::vector<double> expected = gpu_.reference_query_rows(problem_, rows, {}).o;
    const int64_t per_token = problem_.heads * problem_.value_dim();
    for (int64_t request = 0; request < problem_.sequences; ++request) {
      double error = 0;
      double norm = 0;
      for (int64_t i = query_starts_[request] * per_token; i < query_starts_[request + 1] * per_token; ++i) {
        error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        norm += expected[i] * expected[i];
      }
      EXPECT_LE(std::sqrt(error), info_of(problem_.dtype).error_limit * std::sqrt(norm))
          << "request " << request;
    }
    for (const GuardedBuffer& buffer : memory_) EXPECT_TRUE(buffer.guards_intact());
  }

 private:
  static constexpr int64_t kTableGap = 5;      // entries between the table's rows
  static constexpr float kE4m3Deviation = 32;  // of stored values

  static void require_ok(attnbench_status status) {
    if (status != ATTNBENCH_OK) throw std::runtime_error(attnbench_last_error());
  }

  int64_t pages_for(int64_t keys) const { return (keys + problem_.page_size - 1) / problem_.page_size; }

  int32_t keys_of(const Request& request) const {
    if (!is_paged(problem_)) return request.keys;
    return std::clamp(request.keys, 0, static_cast<int32_t>(layout_.table_width * problem_.page_size));
  }

  size_t output_bytes() const {
    return row_count(problem_.o) * problem_.value_dim() * element_bytes(problem_.o.dtype);
  }

  template <typename T>
  T* allocate(int64_t count) {
    const GuardedBuffer& buffer = memory_.emplace_back(gpu_, count * sizeof(T));
    buffer.poison();
    return reinterpret_cast<T*>(buffer.data());
  }

  template <typename T>
  void upload(const T* to, const std::vector<T>& values) {
    gpu_.upload(const_cast<T*>(to), values.data(), values.size() * sizeof(T));
  }

  void fill(const TensorView& view) {
    gpu_.fill_normal(view, random_(), 0, view.dtype == Dtype::kE4m3 ? kE4m3Deviation : 1);
  }

  // Head by head, so that neither stride is the usual one.
  attnbench_scale draw_scales() {
    std::vector<float> scales(problem_.sequences * problem_.kv_heads);
    for (float& scale : scales) scale = std::uniform_real_distribution(0.5F, 1.5F)(random_) / kE4m3Deviation;
    const float* data = allocate<float>(std::ssize(scales));
    upload(data, scales);
    return {data, 1, problem_.sequences};
  }

  TensorView dense_queries(Dtype dtype, int64_t channels) {
    const int64_t token = problem_.heads * channels;
    void* data = allocate<std::byte>(problem_.seq * token * element_bytes(dtype));
    return {{data, problem_.seq * token, channels, token}, dtype, 1, problem_.heads, problem_.seq, channels};
  }

  void lay_out_cache(int64_t pages, int64_t tokens) {
    const int64_t heads = problem_.kv_heads;
    const int64_t both = problem_.head_dim + (problem_.mla ? 0 : problem_.value_dim());
    const int64_t bytes = element_bytes(problem_.kv_dtype());
    std::byte* base = allocate<std::byte>(pages * tokens * heads * both * bytes);
    // `before` counts the channels of the tensors that precede this one.
    const auto tensor = [&](int64_t before, int64_t own) -> attnbench_tensor {
      const auto at = [&](int64_t rows) { return base + rows * before * bytes; };
      if (layout_.order == CacheOrder::kSideBySide)
        return {at(1), heads * tokens * both, tokens * both, both};
      if (layout_.order == CacheOrder::kPageByPage)
        return {at(tokens * heads), tokens * heads * both, own, heads * own};
      if (layout_.order == CacheOrder::kHeadByHead)
        return {at(pages * tokens * heads), tokens * own, pages * tokens * own, own};
      return {at(pages * tokens * heads), tokens * heads * own, own, heads * own};
    };
    problem_.k = {tensor(0, problem_.head_dim), problem_.kv_dtype(), pages, heads, tokens, problem_.head_dim};
    problem_.v = problem_.k;
    problem_.v.head_dim = problem_.value_dim();
    if (!problem_.mla) problem_.v.tensor = tensor(problem_.head_dim, problem_.value_dim());
  }

  // Page 0 stays empty, and every entry that holds no key names it. The cache's last page is always in use.
  void deal_pages(std::span<const Request> requests) {
    const PageTable& table = problem_.page_table;
    std::vector<int32_t> free_pages(problem_.k.batch - 1);
    std::iota(free_pages.begin(), free_pages.end(), 1);
    std::shuffle(free_pages.begin(), free_pages.end() - 1, random_);
    std::vector<int32_t> entries(problem_.sequences * table.stride);
    std::vector<int32_t> used(problem_.k.batch);
    std::vector<int32_t> lengths;
    for (const Request& request : requests) {
      for (int64_t key = 0; key < keys_of(request); key += problem_.page_size) {
        ASSERT_FALSE(free_pages.empty());
        entries[std::ssize(lengths) * table.stride + key / problem_.page_size] = free_pages.back();
        used[free_pages.back()] = static_cast<int32_t>(std::min(problem_.page_size, keys_of(request) - key));
        free_pages.pop_back();
      }
      lengths.push_back(request.keys);
    }
    upload(table.entries, entries);
    upload(table.lengths, lengths);
    const int32_t* used_on_gpu = allocate<int32_t>(std::ssize(used));
    upload(used_on_gpu, used);
    gpu_.poison_tails(problem_.k, used_on_gpu);
    gpu_.poison_tails(problem_.v, used_on_gpu);
  }

  // Without what only the reference may know.
  Problem as_given() const {
    Problem given = problem_;
    if (is_paged(given)) {
      given.kv_sequence_starts = nullptr;
      given.seq_kv = 1;
    }
    if (!layout_.stacked) return given;
    given.batch = given.sequences;
    given.seq /= given.batch;
    for (TensorView* view : {&given.q, &given.o}) view->tensor.batch_stride /= given.batch;
    if (!is_paged(given)) {
      given.seq_kv /= given.batch;
      for (TensorView* view : {&given.k, &given.v})
        view->tensor.batch_stride = given.seq_kv * view->tensor.token_stride;
    }
    given.sequence_starts = given.kv_sequence_starts = nullptr;
    given.sequences = 0;
    return given;
  }

  cuda::Gpu& gpu_;
  ServingLayout layout_;
  Problem problem_;
  std::vector<GuardedBuffer> memory_;
  std::vector<int32_t> query_starts_;
  std::mt19937 random_{1};
};

}  // namespace attnbench
