// Which kernels a serving batch, MLA and FP8 get.
#include <gmock/gmock.h>

#include <set>
#include <tuple>

#include "fp8/decode_params.hpp"
#include "fp8/forward_params.hpp"
#include "fp8/serving_params.hpp"
#include "gpu/kernel_sweeps.hpp"
#include "mla/decode_params.hpp"
#include "planning.hpp"
#include "sm80/serving_params.hpp"

namespace attnbench::kernels {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

// A batch of requests, of which the planner knows only the totals.
struct Served {
  Served(int64_t requests, int64_t queries, int64_t keys, int64_t head_dim, int64_t page_size)
      : params(shape(1, queries, head_dim)) {
    static const int32_t kUnread = 0;
    params.seq_kv = keys;
    params.causal = 1;
    params.pattern = {.sequence_starts = &kUnread, .sequences = requests};
    params.options = &options;
    options.kv_sequence_starts = &kUnread;
    if (page_size != 0)
      options.paging = {.page_size = page_size, .pages = keys, .table_width = keys / page_size};
  }
  Served(const Served&) = delete;
  Served& operator=(const Served&) = delete;

  [[nodiscard]] std::string variant(const Card& card = kHopper) const {
    return plan(params, Pass::kFwd, card).variant;
  }

  attnbench_options options{.struct_bytes = sizeof(attnbench_options)};
  attnbench_params params;
};

void erase_served(std::set<std::string>& keys, const ServingSweep& sweep, int head_dim, int page_size) {
  Served batch(ServingSweep::kSequences, ServingSweep::kQueries, ServingSweep::kKeys, head_dim, page_size);
  batch.params.heads = sweep.heads;
  batch.params.kv_heads = sweep.kv_heads;
  batch.params.variant = sweep.variant.empty() ? nullptr : sweep.variant.data();
  batch.options.v_head_dim = sweep.v_head_dim;
  batch.options.softcap = sweep.softcap;
  batch.options.mla = sweep.mla ? 1 : 0;
  batch.options.kv_dtype = sweep.quantised_kv ? ATTNBENCH_E4M3 : 0;
  for (const Dtype dtype : sweep.dtypes) {
    batch.params.dtype = static_cast<int32_t>(dtype);
    erase_planned(keys, batch.params, {Pass::kFwd});
  }
}

TEST_F(HopperDispatch, TheGpuTestsReachEveryServingKernel) {
  std::set<std::string> unreached;
  add_compiled<sm90::ServingConfig>(unreached, false, Pass::kFwd);
  add_compiled<mla::DecodeConfig>(unreached, false, Pass::kFwd);
  add_compiled<fp8::DecodeConfig>(unreached, false, Pass::kFwd);
  add_compiled<fp8::ForwardConfig>(unreached, false, Pass::kFwd);
  add_compiled<fp8::ServingConfig>(unreached, false, Pass::kFwd);
  add_compiled<sm80::ServingConfig>(unreached, true, Pass::kFwd);
  ASSERT_GT(unreached.size(), 30U);
  for (const ServingSweep& sweep : serving_sweeps()) {
    for (const int head_dim : sweep.head_dims) {
      for (const int page_size : sweep.page_sizes) erase_served(unreached, sweep, head_dim, page_size);
    }
  }
  EXPECT_EQ(std::vector(unreached.begin(), unreached.end()), std::vector<std::string>{});
}

TEST_F(HopperDispatch, SmallPagesAreGathered) {
  EXPECT_EQ(Served(8, 8, 8192, 128, 16).variant(), "serving/d128");
  EXPECT_EQ(Served(8, 8, 8192, 128, 24).variant(), "serving/d128");
  EXPECT_EQ(Served(8, 8, 8192, 128, 12).variant(), "serving/d128/gather");
}

TEST_F(HopperDispatch, ContiguousDecodesAreServedAndPrefillsArePacked) {
  EXPECT_THAT(Served(32, 32, 32 * 8192L, 128, 0).variant(), StartsWith("serving/"));
  EXPECT_THAT(Served(4, 8192, 8192, 128, 0).variant(), Not(StartsWith("serving/")));
}

TEST_F(HopperDispatch, WideMlaNeedsHopperAndPairsItsCtasForManyHeads) {
  Served batch(64, 64, 8192, 576, 64);
  batch.params.kv_heads = 1;
  EXPECT_THROW(std::ignore = batch.variant(), Unsupported) << "576 channels without mla";
  batch.options.v_head_dim = 512;
  batch.options.mla = 1;
  EXPECT_EQ(batch.variant(), "mla/d576v512/pack16");
  EXPECT_THROW(std::ignore = batch.variant(kConsumer), Unsupported);
  batch.params.heads = 128;
  EXPECT_EQ(batch.variant(), "mla-pair/d576v512/pack128");
}

attnbench_params fp8_shape(int64_t batch, int64_t seq, int64_t head_dim) {
  attnbench_params params = shape(batch, seq, head_dim);
  params.dtype = ATTNBENCH_E4M3;
  return params;
}

TEST_F(HopperDispatch, Fp8NeedsHopperAndHasNoBackwardPass) {
  EXPECT_THROW(plan(fp8_shape(2, 4096, 128), Pass::kBwd, kHopper), Unsupported);
  EXPECT_THROW(plan(fp8_shape(2, 4096, 128), Pass::kFwd, kConsumer), Unsupported);
}

TEST_F(HopperDispatch, OnlyLongSequencesInFp8TransposeVBeforehand) {
  const auto planned = [](int64_t batch, int64_t seq, int64_t head_dim) {
    return plan(fp8_shape(batch, seq, head_dim), Pass::kFwd, kHopper);
  };
  EXPECT_EQ(planned(256, 64, 128).variant, "fp8-short/d128");
  EXPECT_EQ(planned(8, 2048, 128).variant, "fp8/d128");
  EXPECT_EQ(planned(1, 16384, 128).variant, "fp8-long/d128");
  EXPECT_EQ(planned(32, 300, 256).variant, "fp8/d256");
  EXPECT_EQ(planned(8, 2048, 256).variant, "fp8-long/d256");
  EXPECT_LT(planned(8, 2048, 128).workspace_bytes, 1024U);
}

TEST_F(HopperDispatch, AnFp8DecodeSplitsItsKeys) {
  attnbench_params params = fp8_shape(1, 32768, 128);
  params.seq = 1;
  EXPECT_THAT(plan(params, Pass::kFwd, kHopper).variant, HasSubstr("/split"));
}

TEST_F(HopperDispatch, OnlyBatchesOfDecodesTakeTheDecodeKernelOfAnFp8Cache) {
  const auto variant = [](int64_t queries, int64_t head_dim) {
    Served batch(32, queries, 8192, head_dim, 16);
    batch.params.kv_heads = 2;
    batch.options.kv_dtype = ATTNBENCH_E4M3;
    return batch.variant();
  };
  EXPECT_EQ(variant(32, 256), "decode16-e4m3/d256/pack8");
  EXPECT_EQ(variant(128, 128), "decode32-e4m3/d128/pack8");
  EXPECT_EQ(variant(160, 256), "decode64-e4m3/d256/pack8");
  EXPECT_EQ(variant(100, 128), "serving-e4m3/d128/pack8") << "one request may have 69 queries";
  EXPECT_EQ(variant(32, 64), "decode16-e4m3/d64/pack8");
  EXPECT_EQ(variant(160, 64), "serving-e4m3/d64/pack8") << "the heads would be padded";
}

TEST_F(HopperDispatch, PagesAndCachedKeysInFp8RunOnFp8CoresUnlessAllAreDecodes) {
  const auto variant = [](int64_t queries, int64_t page_size) {
    Served batch(32, queries, 32 * 8192L, 128, page_size);
    batch.params.dtype = ATTNBENCH_E4M3;
    return batch.variant();
  };
  for (const int64_t page_size : {0, 16}) {
    EXPECT_EQ(variant(2000, page_size), "fp8-serving/d128");
    EXPECT_EQ(variant(32, page_size), "decode16-e4m3/d128");
  }
}

TEST_F(HopperDispatch, AServingBatchHasAtMost2To28Rows) {
  EXPECT_THAT([] { std::ignore = Served(1 << 20, (1 << 24) + 1, 8192, 64, 16).variant(); },
              ThrowsMessage<Unsupported>(HasSubstr("2^28")));
}

TEST(Dispatch, PagesFitAConsumerCardAndHaveNoBackwardPass) {
  for (int head_dim = 8; head_dim <= 256; head_dim += 8) {
    Served batch(8, 100, 8192, head_dim, 16);
    for (batch.params.dtype = 0; batch.params.dtype <= ATTNBENCH_TF32; ++batch.params.dtype)
      EXPECT_THAT(batch.variant(kConsumer), StartsWith("sm80/serving/"));
  }
  const Served batch(8, 100, 8192, 64, 16);
  EXPECT_THROW(plan(batch.params, Pass::kBwd, kConsumer), Unsupported);
}

}  // namespace
}  // namespace attnbench::kernels
