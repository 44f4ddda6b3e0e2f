// Paged caches and MLA through the kernel API, against the fp64 reference.
#include <gmock/gmock.h>

#include <array>
#include <limits>

#include "serving_fixture.hpp"

namespace attnbench {
namespace {

// With Q = 0 and V[j] = j + 1, a row of O is the mean of the key numbers that it sees.
TEST_F(Serving, TheKernelsAndTheReferenceGiveKnownMeans) {
  const Attention shape{.heads = 1, .kv_heads = 1, .causal = true, .page_size = 2};
  const auto requests = std::to_array<Request>({{1, 3}, {1, 5}});
  for_each_variant(shape, requests, {}, [&](const ServingBatch& batch, const auto& forward) {
    const Problem& problem = batch.problem();
    const std::array<RowId, 2> queries = {{{0, 0, 0}, {0, 0, 1}}};
    gpu().fill_normal(problem.q, 0, 0, 0);
    std::vector<int32_t> table(2 * problem.page_table.stride);
    gpu().download(table.data(), problem.page_table.entries, table.size() * sizeof(int32_t));
    for (int64_t request = 0; request < 2; ++request) {
      for (int64_t key = 0; key < requests.at(request).keys; ++key) {
        const RowId slot{table[request * problem.page_table.stride + key / 2], 0, key % 2};
        gpu().scatter_rows(problem.v, {&slot, 1}, std::vector(shape.head_dim, static_cast<float>(key + 1)));
      }
    }
    forward();
    std::vector<double> means(shape.head_dim, 2);
    means.resize(2 * shape.head_dim, 3);
    EXPECT_THAT(gpu().gather_rows(problem.o, queries), testing::Pointwise(testing::DoubleNear(4e-3), means));
    EXPECT_THAT(gpu().reference_query_rows(problem, queries, {}).o,
                testing::Pointwise(testing::DoubleNear(1e-12), means));
  });
}

TEST_F(ServingCases, APageMayHaveAnySize) {
  for (const int64_t page_size : {1, 7, 16, 48, 256, 8192})
    expect_right(with(kPaged, &Attention::page_size, page_size), kMixed);
}

TEST_F(ServingCases, EveryDtypeHeadSizeAndGrouping) {
  for (const Dtype dtype : {Dtype::kF16, Dtype::kF32, Dtype::kTf32})
    expect_right(with(kPaged, &Attention::dtype, dtype), kMixed);
  for (const int64_t head_dim : {40, 64, 256})
    expect_right(with(kPaged, &Attention::head_dim, head_dim), kMixed);
  for (const int64_t heads : {2, 14}) expect_right(with(kPaged, &Attention::heads, heads), kMixed);
  expect_right(with(with(kPaged, &Attention::head_dim, 192), &Attention::v_head_dim, 128), kMixed);
}

TEST_F(ServingCases, TheOptionsOfModels) {
  expect_right(with(kPaged, &Attention::causal, false), kMixed);
  expect_right(with(kPaged, &Attention::causal_align, CausalAlign::kTopLeft), kMixed);
  expect_right(with(with(kPaged, &Attention::window, 100), &Attention::sinks, true), kMixed);
  expect_right(with(with(kPaged, &Attention::chunk, 120), &Attention::softcap, 2), kMixed);
}

TEST_F(Serving, BatchEntriesAreSequencesToo) {
  expect_right(kPaged, kDecodes, {.stacked = true});
  expect_right(kMla, kDecodes, {.stacked = true});
}

TEST_F(Serving, TheCachesMayHaveAnyStrides) {
  for (const CacheOrder order : {CacheOrder::kSideBySide, CacheOrder::kPageByPage, CacheOrder::kHeadByHead}) {
    SCOPED_TRACE(static_cast<int>(order));
    expect_right(kPaged, kMixed, {.order = order});
    expect_right(with(kPaged, &Attention::quantised_kv, true), kMixed, {.order = order});
  }
}

TEST_F(ServingCases, MlaReadsVFromK) {
  for (const int64_t page_size : {0, 1, 16, 64}) {
    const Attention shape = with(kMla, &Attention::page_size, page_size);
    expect_right(shape, kDecodes);
    expect_right(with(with(shape, &Attention::head_dim, 192), &Attention::v_head_dim, 128), kMixed);
  }
  expect_right(with(kMla, &Attention::heads, 128), std::to_array<Request>({{1, 700}, {4, 130}, {3, 3}}));
}

TEST_F(Serving, ARequestMayHaveNoQueriesOrNoKeys) {
  const auto requests = std::to_array<Request>({{0, 40}, {3, 0}, {1, 900}, {0, 0}, {4, 2}, {1, 0}, {0, 7}});
  for (const Attention& shape : {kPaged, kMla}) expect_right(shape, requests);
}

// The entries beside each row name a page of NaN.
TEST_F(Serving, ALengthIsCutToItsPageTable) {
  using Limits = std::numeric_limits<int32_t>;
  const auto requests = std::to_array<Request>(
      {{1, Limits::min()}, {2, 1'000'000}, {1, -1}, {1, 100}, {1, 10 * 64 + 1}, {3, Limits::max()}});
  for (const Attention& shape : {kPaged, with(kPaged, &Attention::page_size, 1), kMla})
    expect_right(shape, requests, {.table_width = 10});
}

TEST_F(Serving, AGraphReplaysWithNewLengthsAndTables) {
  const auto captured = std::to_array<Request>({{1, 2500}, {4, 2500}, {2, 2500}, {1, 2500}});
  const std::array later = {std::to_array<Request>({{2, 3}, {2, 9000}, {2, 17}, {2, 100}}),
                            std::to_array<Request>({{4, 300}, {0, 5}, {3, 64}, {1, 0}})};
  for (const Attention& shape : {kPaged, with(kPaged, &Attention::quantised_kv, true),
                                 with(kPaged, &Attention::dtype, Dtype::kE4m3), kMla}) {
    for_each_variant(shape, captured, {.table_width = 600}, [&](ServingBatch& batch, const auto& forward) {
      cudaGraph_t graph = nullptr;
      ASSERT_EQ(cudaStreamBeginCapture(gpu().stream(), cudaStreamCaptureModeGlobal), cudaSuccess);
      EXPECT_NO_THROW(forward());
      ASSERT_EQ(cudaStreamEndCapture(gpu().stream(), &graph), cudaSuccess);
      const cuda::Owned<cudaGraph_t, cudaGraphDestroy> owned_graph(graph);
      cudaGraphExec_t executable = nullptr;
      ASSERT_EQ(cudaGraphInstantiate(&executable, graph), cudaSuccess);
      const cuda::Owned<cudaGraphExec_t, cudaGraphExecDestroy> owned_executable(executable);
      for (const auto& requests : {captured, later[0], later[1]}) {
        batch.step(requests);
        ASSERT_EQ(cudaGraphLaunch(executable, gpu().stream()), cudaSuccess);
        batch.expect_right();
      }
    });
  }
}

// Past 2^32 elements, so that no 32-bit offset reaches the last page.
TEST_F(Serving, ACacheMayExceed4GiB) {
  constexpr int64_t kCacheBytes = int64_t{9} << 30;
  if (!sanitizer().empty()) GTEST_SKIP() << "too large for compute-sanitizer";
  if (gpu().memory().free_bytes < 2 * kCacheBytes) GTEST_SKIP() << "too little memory is free";
  for (const Attention& shape : {kPaged, kMla}) {
    const int64_t channels = shape.mla ? shape.head_dim : 2 * shape.head_dim;
    const int64_t page_bytes = shape.page_size * shape.kv_heads * channels * element_bytes(shape.dtype);
    expect_right(shape, kDecodes,
                 {.order = CacheOrder::kSideBySide, .spare_pages = kCacheBytes / page_bytes});
  }
}

// Its tiles are few and long, so they are split to run in whole waves.
TEST_F(ServingCases, AChunkOfAPrefillAmongDecodes) {
  std::vector<Request> requests(9, {1, 6000});
  requests[3] = {333, 9000};
  for (const Dtype dtype : {Dtype::kBf16, Dtype::kE4m3}) {
    const Attention shape = with(with(kPaged, &Attention::dtype, dtype), &Attention::heads, 32);
    expect_right(shape, requests);
    expect_right(with(with(shape, &Attention::head_dim, 64), &Attention::page_size, 0), requests);
  }
}

// Each multiprocessor takes many tiles of one block. One request among them is long enough to be split.
TEST_F(ServingCases, ThousandsOfShortDecodes) {
  std::vector<Request> requests(3001, {1, 40});
  expect_right(kPaged, requests);
  for (int32_t i = 0; i < std::ssize(requests); ++i) requests[i] = {i % 97 == 5 ? 0 : 1, 1 + i * 7 % 150};
  requests[300].keys = 9000;
  expect_right(with(kPaged, &Attention::window, 24), requests);
  expect_right(with(kPaged, &Attention::quantised_kv, true), requests);
  expect_right(with(kPaged, &Attention::dtype, Dtype::kE4m3), requests);
  expect_right(kMla, std::span(requests).first(601));
}

// Both queues then outlast the first draws, and a draw's tiles belong to several requests.
TEST_F(ServingCases, HundredsOfShortPrefillsAmongDecodes) {
  std::vector<Request> requests(700);
  for (int32_t i = 0; i < std::ssize(requests); ++i) {
    const int32_t queries = i % 3 == 0 ? 33 + i % 40 : i % 11;
    requests[i] = {queries, queries + i * 37 % (i % 5 == 0 ? 700 : 90)};
  }
  expect_right(kPaged, requests);
  expect_right(with(kPaged, &Attention::quantised_kv, true), requests);
  expect_right(with(kPaged, &Attention::dtype, Dtype::kE4m3), requests);
  expect_right(with(with(kPaged, &Attention::head_dim, 64), &Attention::page_size, 1), requests);
}

}  // namespace
}  // namespace attnbench
