// Paged caches, MLA and FP8 through the kernel API, against the fp64 reference.
#include <gmock/gmock.h>

#include <array>
#include <limits>

#include "gpu_test.hpp"
#include "serving_batch.hpp"
#include "spec/case.hpp"

namespace attnbench {
namespace {

constexpr Attention kPaged{
    .heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kBf16, .causal = true, .page_size = 16};
constexpr Attention kMla{.heads = 16,
                         .kv_heads = 1,
                         .head_dim = 576,
                         .dtype = Dtype::kBf16,
                         .causal = true,
                         .v_head_dim = 512,
                         .page_size = 64,
                         .mla = true};

// Prefills and decodes, one of them long enough to be split. Hardly any ends with its page.
constexpr auto kMixed = std::to_array<Request>({{1, 77}, {150, 150}, {1, 5003}, {4, 256}, {70, 333}, {1, 1}});
constexpr auto kDecodes = std::to_array<Request>({{2, 65}, {2, 3001}, {2, 2}, {2, 640}});

template <typename Field>
Attention with(Attention shape, Field Attention::*field, std::type_identity_t<Field> value) {
  shape.*field = value;
  return shape;
}

class Serving : public GpuTest {
 protected:
  void SetUp() override {
    if (sanitizer() == "racecheck") GTEST_SKIP() << "takes many minutes under racecheck";
    GpuTest::SetUp();
  }

  // The variants that must take it on this card. Null is the automatic choice.
  std::vector<const char*> variants_for(const Attention& shape) {
    if (!is_quantised(shape) && shape.head_dim <= 256) return {nullptr, "sm80"};
    return std::vector<const char*>(gpu().properties().major == 9 ? 1 : 0);
  }

  // Calls test(batch, forward) with each of those.
  template <typename Test>
  void for_each_variant(const Attention& shape, std::span<const Request> requests,
                        const ServingLayout& layout, Test test) {
    for (const char* variant : variants_for(shape)) {
      SCOPED_TRACE(describe(Case{shape}) + (variant != nullptr ? ", sm80" : ""));
      ServingBatch batch(gpu(), shape, requests, layout);
      test(batch, batch.forward(variant));
    }
  }

  // It must also give the same bits again.
  void expect_right(const Attention& shape, std::span<const Request> requests,
                    const ServingLayout& layout = {}) {
    for_each_variant(shape, requests, layout, [](const ServingBatch& batch, const auto& forward) {
      forward();
      batch.expect_right();
      const std::vector<uint8_t> first = batch.output_bits();
      for (int call = 0; call < 3; ++call) {
        forward();
        EXPECT_TRUE(batch.output_bits() == first);
      }
    });
  }
};

// Under compute-sanitizer, `check --small` stands in for these.
class ServingSweep : public Serving {
 protected:
  void SetUp() override {
    if (!sanitizer().empty()) GTEST_SKIP() << "too many cases for compute-sanitizer";
    Serving::SetUp();
  }
};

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

TEST_F(ServingSweep, APageMayHaveAnySize) {
  for (const int64_t page_size : {1, 7, 16, 48, 256, 8192})
    expect_right(with(kPaged, &Attention::page_size, page_size), kMixed);
}

TEST_F(ServingSweep, EveryDtypeHeadSizeAndGrouping) {
  for (const Dtype dtype : {Dtype::kF16, Dtype::kF32, Dtype::kTf32})
    expect_right(with(kPaged, &Attention::dtype, dtype), kMixed);
  for (const int64_t head_dim : {40, 64, 256})
    expect_right(with(kPaged, &Attention::head_dim, head_dim), kMixed);
  for (const int64_t heads : {2, 14}) expect_right(with(kPaged, &Attention::heads, heads), kMixed);
  expect_right(with(with(kPaged, &Attention::head_dim, 192), &Attention::v_head_dim, 128), kMixed);
}

TEST_F(ServingSweep, TheOptionsOfModels) {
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

TEST_F(ServingSweep, MlaReadsVFromK) {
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
  for (const Attention& shape : {kPaged, with(kPaged, &Attention::quantised_kv, true), kMla}) {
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

// Every sequence and KV head has scales of its own.
TEST_F(ServingSweep, AnFp8CacheUnder16BitQueries) {
  const Attention cached = with(kPaged, &Attention::quantised_kv, true);
  for (const int64_t page_size : {0, 1, 16, 48})
    expect_right(with(cached, &Attention::page_size, page_size), kMixed);
  for (const int64_t head_dim : {64, 256}) expect_right(with(cached, &Attention::head_dim, head_dim), kMixed);
  expect_right(with(cached, &Attention::dtype, Dtype::kF16), kDecodes, {.stacked = true});
  expect_right(with(with(cached, &Attention::softcap, 2), &Attention::sinks, true), kMixed);
  expect_right(with(kMla, &Attention::quantised_kv, true), kDecodes);
}

// Their warps share out the keys of a block, so some have none, or see none.
TEST_F(ServingSweep, FewRowsAgainstAnFp8Cache) {
  const Attention cached = with(kPaged, &Attention::quantised_kv, true);
  const auto requests = std::to_array<Request>(
      {{1, 1}, {2, 17}, {1, 0}, {2, 129}, {0, 9}, {1, 4001}, {4, 2}, {3, 640}, {1, 255}});
  for (const int64_t heads : {2, 14, 32}) expect_right(with(cached, &Attention::heads, heads), requests);
  for (const int64_t head_dim : {48, 64, 112})
    expect_right(with(cached, &Attention::head_dim, head_dim), requests);
  expect_right(with(cached, &Attention::v_head_dim, 80), requests);
  expect_right(with(with(cached, &Attention::window, 21), &Attention::page_size, 7), requests);
  expect_right(with(with(cached, &Attention::chunk, 120), &Attention::sinks, true), requests);
}

// The queries must average a whole number, or only MLA takes the decode kernel. It has no variant for
// 192/128.
TEST_F(ServingSweep, DecodesAgainstAWideFp8Cache) {
  const Attention cached = with(with(kPaged, &Attention::quantised_kv, true), &Attention::head_dim, 256);
  const Attention mla = with(kMla, &Attention::quantised_kv, true);
  const auto requests = std::to_array<Request>(
      {{1, 1}, {2, 17}, {1, 0}, {2, 129}, {0, 9}, {1, 4001}, {4, 2}, {6, 640}, {1, 255}});
  for (const int64_t heads : {2, 14, 32, 48}) expect_right(with(cached, &Attention::heads, heads), requests);
  for (const int64_t heads : {8, 16, 32, 128}) expect_right(with(mla, &Attention::heads, heads), requests);
  for (const int64_t heads : {24, 64})
    expect_right(with(with(cached, &Attention::head_dim, 80), &Attention::heads, heads), requests);
  for (const int64_t v_head_dim : {128, 176})
    expect_right(with(with(cached, &Attention::head_dim, 192), &Attention::v_head_dim, v_head_dim), requests);
  for (const Attention& shape : {cached, mla}) {
    for (const int64_t page_size : {0, 7})
      expect_right(with(shape, &Attention::page_size, page_size), requests);
    expect_right(with(with(shape, &Attention::window, 21), &Attention::softcap, 2), requests);
    expect_right(with(with(shape, &Attention::dtype, Dtype::kF16), &Attention::sinks, true), requests);
  }
}

// A tile holds several sequences, each with scales of its own. Only a power of two of heads is stored by TMA.
TEST_F(ServingSweep, ShortSequencesInFp8WithAnyGrouping) {
  const Attention fp8{.heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kE4m3, .causal = true};
  const auto requests = std::to_array<Request>(
      {{1, 1}, {17, 17}, {0, 0}, {5, 9}, {130, 130}, {3, 0}, {8, 8}, {64, 64}, {9, 2}, {250, 300}, {2, 2}});
  for (const int64_t heads : {2, 6, 8, 14, 64, 128})
    expect_right(with(fp8, &Attention::heads, heads), requests);
  for (const int64_t head_dim : {16, 64, 80, 176, 256})
    expect_right(with(fp8, &Attention::head_dim, head_dim), requests);
  expect_right(with(with(fp8, &Attention::window, 21), &Attention::sinks, true), requests);
  expect_right(with(with(fp8, &Attention::chunk, 40), &Attention::softcap, 2), requests);
  expect_right(with(fp8, &Attention::causal_align, CausalAlign::kTopLeft), requests);
}

// Each split is long enough to flush its sum.
TEST_F(ServingSweep, FewTilesInFp8SplitTheirKeys) {
  const Attention fp8{.heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kE4m3, .causal = true};
  const auto requests = std::to_array<Request>({{70, 60'000}, {70, 60'000}});
  for (const int64_t head_dim : {64, 128, 256})
    expect_right(with(fp8, &Attention::head_dim, head_dim), requests, {.stacked = true});
  expect_right(with(with(fp8, &Attention::softcap, 2), &Attention::sinks, true), requests, {.stacked = true});
  expect_right(with(fp8, &Attention::heads, 2), std::to_array<Request>({{1500, 1500}, {1100, 1100}}));
}

TEST_F(ServingSweep, Fp8ForAllThreeInputs) {
  const Attention fp8{.heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kE4m3, .causal = true};
  for (const int64_t head_dim : {64, 128, 256}) {
    const Attention shape = with(fp8, &Attention::head_dim, head_dim);
    expect_right(shape, kMixed);
    expect_right(with(shape, &Attention::causal, false), std::to_array<Request>({{130, 300}, {130, 300}}),
                 {.stacked = true});
  }
  expect_right(with(with(fp8, &Attention::head_dim, 192), &Attention::v_head_dim, 128), kMixed);
  expect_right(with(fp8, &Attention::window, 100), kMixed);
  expect_right(with(with(fp8, &Attention::page_size, 16), &Attention::softcap, 2), kMixed);
}

// Quantising a head of zeros gives such a scale. Its weights are then equal, and hidden keys stay hidden.
TEST_F(ServingSweep, AScaleOfQOrKMayBeZeroOrTiny) {
  if (gpu().properties().major != 9) GTEST_SKIP() << "needs sm_90";
  const auto test = [&](const Attention& shape, std::span<const Request> requests, const char* variant) {
    SCOPED_TRACE(describe(Case{shape}));
    ServingBatch batch(gpu(), shape, requests);
    batch.set_scales(&Problem::k_scale, 1, 0);
    batch.set_scales(&Problem::k_scale, 3, std::numeric_limits<float>::min());
    if (shape.dtype == Dtype::kE4m3) batch.set_scales(&Problem::q_scale, 2, 0);
    const auto forward = batch.forward(variant);
    forward();
    batch.expect_right();
  };
  const Attention fp8 = with(kPaged, &Attention::dtype, Dtype::kE4m3);
  const Attention cached = with(kPaged, &Attention::quantised_kv, true);
  test(with(fp8, &Attention::page_size, 0), kMixed, "fp8");
  test(fp8, kMixed, nullptr);
  test(with(cached, &Attention::sinks, true), kDecodes, nullptr);
  test(with(with(cached, &Attention::sinks, true), &Attention::softcap, 2), kMixed, nullptr);
  test(with(kMla, &Attention::quantised_kv, true), kDecodes, nullptr);
}

// Each multiprocessor takes many tiles of one block. One request among them is long enough to be split.
TEST_F(ServingSweep, ThousandsOfShortDecodes) {
  std::vector<Request> requests(3001, {1, 40});
  expect_right(kPaged, requests);
  for (int32_t i = 0; i < std::ssize(requests); ++i) requests[i] = {i % 97 == 5 ? 0 : 1, 1 + i * 7 % 150};
  requests[300].keys = 9000;
  expect_right(with(kPaged, &Attention::window, 24), requests);
  expect_right(with(kPaged, &Attention::quantised_kv, true), requests);
  expect_right(kMla, std::span(requests).first(601));
}

// Both queues then outlast the first draws, and a draw's tiles belong to several requests.
TEST_F(ServingSweep, HundredsOfShortPrefillsAmongDecodes) {
  std::vector<Request> requests(700);
  for (int32_t i = 0; i < std::ssize(requests); ++i) {
    const int32_t queries = i % 3 == 0 ? 33 + i % 40 : i % 11;
    requests[i] = {queries, queries + i * 37 % (i % 5 == 0 ? 700 : 90)};
  }
  expect_right(kPaged, requests);
  expect_right(with(kPaged, &Attention::quantised_kv, true), requests);
  expect_right(with(with(kPaged, &Attention::head_dim, 64), &Attention::page_size, 1), requests);
}

}  // namespace
}  // namespace attnbench
