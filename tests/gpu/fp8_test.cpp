// FP8 caches and inputs through the kernel API, against the fp64 reference.
#include <array>
#include <limits>

#include "serving_fixture.hpp"

namespace attnbench {
namespace {

// Every sequence and KV head has scales of its own.
TEST_F(ServingCases, AnFp8CacheUnder16BitQueries) {
  const Attention cached = with(kPaged, &Attention::quantised_kv, true);
  for (const int64_t page_size : {0, 1, 16, 48})
    expect_right(with(cached, &Attention::page_size, page_size), kMixed);
  for (const int64_t head_dim : {64, 256}) expect_right(with(cached, &Attention::head_dim, head_dim), kMixed);
  expect_right(with(cached, &Attention::dtype, Dtype::kF16), kDecodes, {.stacked = true});
  expect_right(with(with(cached, &Attention::softcap, 2), &Attention::sinks, true), kMixed);
  expect_right(with(kMla, &Attention::quantised_kv, true), kDecodes);
}

// Their warps share out the keys of a block, so some have none, or see none.
TEST_F(ServingCases, FewRowsAgainstAnFp8Cache) {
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

// The queries must average a whole number, or only MLA takes the decode kernel.
TEST_F(ServingCases, DecodesAgainstAWideFp8Cache) {
  const Attention cached = with(with(kPaged, &Attention::quantised_kv, true), &Attention::head_dim, 256);
  const Attention mla = with(kMla, &Attention::quantised_kv, true);
  const auto requests = std::to_array<Request>(
      {{1, 1}, {2, 17}, {1, 0}, {2, 129}, {0, 9}, {1, 4001}, {4, 2}, {6, 640}, {1, 255}});
  for (const int64_t heads : {2, 14, 32, 48}) expect_right(with(cached, &Attention::heads, heads), requests);
  for (const int64_t heads : {8, 16, 32, 128}) expect_right(with(mla, &Attention::heads, heads), requests);
  for (const int64_t heads : {4, 24, 64}) {
    for (const int64_t head_dim : {48, 80})
      expect_right(with(with(cached, &Attention::head_dim, head_dim), &Attention::heads, heads), requests);
  }
  for (const int64_t v_head_dim : {128, 176})
    expect_right(with(with(cached, &Attention::head_dim, 192), &Attention::v_head_dim, v_head_dim), requests);
  for (const Attention& shape : {cached, mla}) {
    for (const int64_t page_size : {0, 7})
      expect_right(with(shape, &Attention::page_size, page_size), requests);
    expect_right(with(with(shape, &Attention::window, 21), &Attention::softcap, 2), requests);
    expect_right(with(with(shape, &Attention::dtype, Dtype::kF16), &Attention::sinks, true), requests);
    expect_right(with(with(shape, &Attention::quantised_kv, false), &Attention::dtype, Dtype::kE4m3),
                 requests);
  }
}

// A tile holds several sequences, each with scales of its own. Only a power of two of heads is stored by TMA.
TEST_F(ServingCases, ShortSequencesInFp8WithAnyGrouping) {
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
TEST_F(ServingCases, FewTilesInFp8SplitTheirKeys) {
  const Attention fp8{.heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kE4m3, .causal = true};
  const auto requests = std::to_array<Request>({{70, 60'000}, {70, 60'000}});
  for (const int64_t head_dim : {64, 128, 256})
    expect_right(with(fp8, &Attention::head_dim, head_dim), requests, {.stacked = true});
  expect_right(with(with(fp8, &Attention::softcap, 2), &Attention::sinks, true), requests, {.stacked = true});
  expect_right(with(fp8, &Attention::heads, 2), std::to_array<Request>({{1500, 1500}, {1100, 1100}}));
}

TEST_F(ServingCases, Fp8ForAllThreeInputs) {
  const Attention fp8{.heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kE4m3, .causal = true};
  for (const int64_t head_dim : {64, 128, 256}) {
    const Attention shape = with(fp8, &Attention::head_dim, head_dim);
    expect_right(shape, kMixed);
    expect_right(with(shape, &Attention::causal, false), std::to_array<Request>({{130, 300}, {130, 300}}),
                 {.stacked = true});
  }
  expect_right(with(with(fp8, &Attention::head_dim, 192), &Attention::v_head_dim, 128), kMixed);
  expect_right(with(fp8, &Attention::window, 100), kMixed);
}

// A warp's rows leave by TMA only if all are the request's, and the heads in a pack are a power of two.
TEST_F(ServingCases, PagesInFp8) {
  const Attention fp8 = with(kPaged, &Attention::dtype, Dtype::kE4m3);
  const auto requests = std::to_array<Request>(
      {{1, 77}, {150, 150}, {0, 9}, {1, 5003}, {3, 0}, {4, 256}, {70, 2333}, {9, 2}, {97, 97}, {1, 1}});
  for (const int64_t page_size : {1, 7, 8, 48, 256})
    expect_right(with(fp8, &Attention::page_size, page_size), requests);
  for (const int64_t heads : {2, 14, 64, 160}) expect_right(with(fp8, &Attention::heads, heads), requests);
  for (const int64_t head_dim : {16, 80, 176, 256})
    expect_right(with(fp8, &Attention::head_dim, head_dim), requests);
  expect_right(
      with(with(with(fp8, &Attention::head_dim, 192), &Attention::v_head_dim, 128), &Attention::mla, true),
      requests);
  expect_right(with(fp8, &Attention::causal, false), requests, {.order = CacheOrder::kHeadByHead});
  expect_right(with(fp8, &Attention::causal_align, CausalAlign::kTopLeft), requests);
  expect_right(with(with(fp8, &Attention::window, 100), &Attention::sinks, true), requests);
  expect_right(with(with(fp8, &Attention::chunk, 120), &Attention::softcap, 2), requests);
  expect_right(fp8, std::to_array<Request>({{70, 60'000}, {70, 90'000}}), {.stacked = true});
}

// Quantising a head of zeros gives such a scale. Its weights are then equal, and hidden keys stay hidden.
TEST_F(ServingCases, AScaleOfQOrKMayBeZeroOrTiny) {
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

}  // namespace
}  // namespace attnbench
