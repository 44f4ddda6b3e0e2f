// Which kernels a problem gets, on cards that need not be present.
#include "api/dispatch.hpp"

#include <gmock/gmock.h>

#include <regex>
#include <set>
#include <tuple>

#include "fp8/decode_params.hpp"
#include "fp8/forward_params.hpp"
#include "gpu/kernel_sweeps.hpp"
#include "mla/decode_params.hpp"
#include "plan/families.hpp"
#include "sm80/backward_params.hpp"
#include "sm80/forward_params.hpp"
#include "sm80/serving_params.hpp"
#include "sm90/backward_params.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr Card kTuring{.capability = 75, .sms = 40, .shared_bytes = 64 * 1024};
constexpr Card kConsumer{.capability = 86, .sms = 82, .shared_bytes = 99 * 1024};
constexpr Card kHopper{.capability = 90, .sms = 132, .shared_bytes = 227 * 1024};

attnbench_params shape(int64_t batch, int64_t seq, int64_t head_dim) {
  return {.struct_bytes = sizeof(attnbench_params),
          .batch = batch,
          .heads = 16,
          .kv_heads = 16,
          .seq = seq,
          .seq_kv = seq,
          .head_dim = head_dim};
}

Plan plan(const attnbench_params& params, Pass pass, const Card& card) {
  return make_plan(read_problem(&params), pass, card);
}

TEST(Dispatch, EveryCaseFitsAConsumerCard) {
  for (int head_dim = 8; head_dim <= 256; head_dim += 8) {
    for (int options = 0; options < 32; ++options) {
      attnbench_params params = shape(2, 1000, head_dim);
      params.dtype = options % 4;
      params.deterministic = options / 4 % 2;
      params.pattern.dropout = options / 8 % 2 != 0 ? 0.1 : 0;
      const attnbench_options more{
          .struct_bytes = sizeof(attnbench_options), .v_head_dim = 136, .softcap = 50};
      if (options >= 16) params.options = &more;
      SCOPED_TRACE(testing::Message() << "head_dim " << head_dim << ", options " << options);
      EXPECT_THAT(plan(params, Pass::kFwd, kConsumer).variant, StartsWith("sm80/"));
      EXPECT_THAT(plan(params, Pass::kBwd, kConsumer).variant, StartsWith("sm80/"));
    }
  }
}

TEST(Dispatch, AnA100SumsDqInOneKernel) {
  constexpr Card kA100{.capability = 80, .sms = 108, .shared_bytes = 163 * 1024};
  for (const int head_dim : {64, 128}) {
    EXPECT_EQ(plan(shape(2, 1000, head_dim), Pass::kBwd, kA100).variant,
              "sm80/dqdkdv/d" + std::to_string(head_dim));
  }
}

TEST(Dispatch, ThePortableTileIsTheTallestThatFillsTheCard) {
  const auto variant = [](int64_t seq, const Card& card) {
    attnbench_params params = shape(1, seq, 128);
    params.dtype = ATTNBENCH_F32;
    return plan(params, Pass::kFwd, card).variant;
  };
  EXPECT_EQ(variant(4096, kHopper), "sm80/256x32/d128");
  EXPECT_EQ(variant(2048, kHopper), "sm80/128x32/d128");
  EXPECT_EQ(variant(1024, kHopper), "sm80/64x32/d128");
  EXPECT_EQ(variant(4096, kConsumer), "sm80/128x32/d128");
}

TEST(Dispatch, AConsumerCardTakesKernelsOfWhichItHoldsEightWarps) {
  attnbench_params params = shape(8, 2048, 128);
  EXPECT_EQ(plan(params, Pass::kFwd, kConsumer).variant, "sm80/256x32/d128");
  EXPECT_EQ(plan(params, Pass::kBwd, kConsumer).variant, "sm80/dkdv-8warps/d128+dq-8warps/d128");
}

TEST(Dispatch, TuringIsUnsupported) {
  EXPECT_THAT([] { plan(shape(1, 128, 64), Pass::kFwd, kTuring); },
              ThrowsMessage<Unsupported>(HasSubstr("sm_75")));
}

TEST(Dispatch, Sm80AndF32TakeThePortableKernelsOnHopper) {
  attnbench_params named = shape(4, 1024, 64);
  named.variant = "sm80";
  attnbench_params wide = shape(4, 1024, 64);
  wide.dtype = ATTNBENCH_F32;
  for (const Pass pass : {Pass::kFwd, Pass::kBwd}) {
    EXPECT_THAT(plan(named, pass, kHopper).variant, StartsWith("sm80/"));
    EXPECT_THAT(plan(wide, pass, kHopper).variant, StartsWith("sm80/"));
  }
}

TEST(Dispatch, DeterministicGradientsKeepNoSums) {
  attnbench_params params = shape(1, 8192, 128);
  params.deterministic = 1;
  const size_t statistics_bytes = size_t{16} * 8192 * 2 * sizeof(float);
  for (const Card& card : {kConsumer, kHopper}) {
    EXPECT_EQ(plan(params, Pass::kBwd, card).workspace_bytes, statistics_bytes + WorkspaceLayout::kAlignment);
  }
}

class HopperDispatch : public testing::Test {
 protected:
  void SetUp() override {
    if (compiled_kernels<sm90::ForwardConfig>().empty()) GTEST_SKIP() << "built without sm_90";
  }
};

TEST_F(HopperDispatch, OddHeadsDoNotPayFor128) {
  for (const int head_dim : {72, 80, 96}) {
    EXPECT_THAT(plan(shape(1, 4096, head_dim), Pass::kFwd, kHopper).variant,
                testing::EndsWith("/d" + std::to_string(head_dim)));
  }
}

TEST_F(HopperDispatch, DecodePacksHeadsAndSplitsKeysOnlyToFillTheCard) {
  attnbench_params params = shape(1, 1, 128);
  params.kv_heads = 4;
  params.seq_kv = 32768;
  EXPECT_THAT(plan(params, Pass::kFwd, kHopper).variant, StartsWith("decode-slim/d128/pack4/split"));
  params.batch = 64;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "decode/d128/pack4");
}

TEST_F(HopperDispatch, AFewBlocksOfKeysAreNotSplitForWholeTiles) {
  attnbench_params params = shape(1, 256, 128);
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "decode/d128");
  params.seq_kv = 4096;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "extend/d128/split4");
}

TEST_F(HopperDispatch, ATileThatFitsTheLengthBadlyGivesWayToAWiderKernel) {
  EXPECT_EQ(plan(shape(240, 121, 72), Pass::kFwd, kHopper).variant, "128x128/d80");
  EXPECT_EQ(plan(shape(240, 121, 96), Pass::kFwd, kHopper).variant, "128x128/d96");
  EXPECT_EQ(plan(shape(240, 190, 80), Pass::kFwd, kHopper).variant, "192x96/d96");
  EXPECT_EQ(plan(shape(4, 4096, 96), Pass::kFwd, kHopper).variant, "192x96/d96");
  EXPECT_EQ(plan(shape(1, 1408, 72), Pass::kFwd, kHopper).variant, "192x112/d72");
}

TEST_F(HopperDispatch, ShortSequencesPackAllOfAGroupsHeads) {
  attnbench_params params = shape(2000, 33, 128);
  params.kv_heads = 2;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "short/d128/pack8");
}

TEST_F(HopperDispatch, OnlyASoftcapOrSinksTakeTheKernelsForThem) {
  const float sink = 0;
  attnbench_options options{.struct_bytes = sizeof(attnbench_options)};
  attnbench_params params = shape(2, 8192, 128);
  params.options = &options;
  const auto both_passes = [&] {
    return plan(params, Pass::kFwd, kHopper).variant + " " + plan(params, Pass::kBwd, kHopper).variant;
  };
  options.chunk = 4096;
  EXPECT_EQ(both_passes(), "128x128/d128 dqdkdv/d128");
  options.sinks = &sink;
  EXPECT_EQ(both_passes(), "192x64-options/d128 dqdkdv/d128");
  options.softcap = 50;
  EXPECT_EQ(both_passes(), "192x64-options/d128 dqdkdv-softcap/d128");
  params.head_dim = 64;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "192x96-options/d64") << "which has the polynomial";
  options.softcap = 0;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "192x128-options/d64");
}

TEST_F(HopperDispatch, APatternTakesTheLeanestKernelThatKnowsIt) {
  const uint8_t shown = 1;
  attnbench_params params = shape(1, 4096, 128);
  params.pattern.block_mask = &shown;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "sparse/d128");
  params.pattern.mask = &shown;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "pattern/d128");
  for (const char* unfit : {"dropout", "sparse", "pattern-dropout", "128x128"}) {
    params.variant = unfit;
    EXPECT_THROW(plan(params, Pass::kFwd, kHopper), Unsupported) << unfit;
  }
  params.variant = nullptr;
  params.pattern.dropout = 0.1;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "pattern-dropout/d128");
}

TEST_F(HopperDispatch, APackedBatchRunsTheKernelsOfADenseOne) {
  const int32_t start = 0;
  for (const int head_dim : {64, 128, 256}) {
    attnbench_params dense = shape(8, 2048, head_dim);
    dense.causal = 1;
    attnbench_params packed = shape(1, 8 * int64_t{2048}, head_dim);
    packed.causal = 1;
    packed.pattern = {.sequence_starts = &start, .sequences = 8};
    for (const Card& card : {kHopper, kConsumer}) {
      for (const Pass pass : {Pass::kFwd, Pass::kBwd}) {
        EXPECT_EQ(plan(packed, pass, card).variant, plan(dense, pass, card).variant);
      }
    }
  }
}

TEST_F(HopperDispatch, DropoutsBackwardKernelsHaveItsHeadSize) {
  for (const int head_dim : {64, 128, 256}) {
    attnbench_params params = shape(8, 2048, head_dim);
    params.pattern.dropout = 0.1;
    for (const Card& card : {kHopper, kConsumer}) {
      EXPECT_THAT(plan(params, Pass::kBwd, card).variant, testing::EndsWith("/d" + std::to_string(head_dim)));
    }
  }
}

TEST_F(HopperDispatch, OneKvHeadsTilesAreCutToFillTheCard) {
  attnbench_params params = shape(1, 4096, 128);
  params.kv_heads = 1;
  for (params.deterministic = 0; params.deterministic < 2; ++params.deterministic) {
    for (const Card& card : {kHopper, kConsumer}) {
      const std::string variant = plan(params, Pass::kBwd, card).variant;
      ASSERT_THAT(variant, HasSubstr("/parts"));
      EXPECT_GE(4096 / 128 * std::stoi(variant.substr(variant.find("/parts") + 6)), 0.75 * card.sms)
          << variant;
    }
  }
}

TEST_F(HopperDispatch, FewerQueriesAgainstLongKeysSplitThemOverShortTiles) {
  attnbench_params params = shape(2, 128, 128);
  params.seq_kv = 16384;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "short/d128/split4");
}

TEST_F(HopperDispatch, ManyQueriesAgainstLongKeysSplitThemOverTallTiles) {
  attnbench_params params = shape(1, 256, 128);
  params.seq_kv = 16384;
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "extend/d128/split4");
}

// Such as "sm80 backward dq/d64 bf16".
std::string kernel_key(bool portable, Pass pass, const std::string& name, size_t dtype) {
  return std::string(portable ? "sm80 " : "sm90 ") + (pass == Pass::kFwd ? "forward " : "backward ") + name +
         " " + std::string(kDtypeTable.at(dtype).name);
}

template <typename Config>
void add_compiled(std::set<std::string>& keys, bool portable, Pass pass) {
  for (const CompiledKernel<Config>& kernel : compiled_kernels<Config>()) {
    for (size_t dtype = 0; dtype < kernel.entry.size(); ++dtype) {
      if (kernel.entry.at(dtype) == nullptr) continue;
      EXPECT_TRUE(keys.insert(kernel_key(portable, pass, full_name(kernel), dtype)).second)
          << full_name(kernel);
    }
  }
}

void erase_planned(std::set<std::string>& keys, const attnbench_params& params,
                   std::initializer_list<Pass> passes = {Pass::kFwd, Pass::kBwd}) {
  static const std::regex kName("[^/+]+/d[0-9v]+");
  for (const Pass pass : passes) {
    const std::string variant = plan(params, pass, kHopper).variant;
    const bool portable = variant.starts_with("sm80/");
    const std::string names = variant.substr(portable ? 5 : 0);
    for (std::sregex_iterator name(names.begin(), names.end(), kName); name != std::sregex_iterator();
         ++name) {
      keys.erase(kernel_key(portable, pass, name->str(), params.dtype));
    }
  }
}

std::vector<attnbench_params> cases_of(const KernelSweep& sweep, const attnbench_options& options) {
  static const int32_t kStart = 0;
  static const uint8_t kShown = 1;
  attnbench_params first = shape(sweep.batch, 0, 0);
  first.options = &options;
  first.heads = sweep.heads;
  first.kv_heads = sweep.kv_heads;
  if (sweep.lengths != "none") first.pattern = {.sequence_starts = &kStart, .sequences = 8};
  if (sweep.block_mask != "none") first.pattern.block_mask = &kShown;
  if (sweep.mask != "none") first.pattern.mask = &kShown;
  first.pattern.dropout = std::stod(std::string(sweep.dropout));
  std::vector<attnbench_params> cases{first};
  const auto cross = [&](const auto& values, auto set) {
    std::vector<attnbench_params> crossed;
    for (attnbench_params params : cases) {
      for (const auto& value : values) {
        set(params, value);
        crossed.push_back(params);
      }
    }
    cases = crossed;
  };
  cross(sweep.variants,
        [](auto& params, std::string_view name) { params.variant = name.empty() ? nullptr : name.data(); });
  cross(sweep.head_dims, [](auto& params, int value) { params.head_dim = value; });
  cross(sweep.dtypes, [](auto& params, Dtype value) { params.dtype = static_cast<int32_t>(value); });
  cross(sweep.seqs, [](auto& params, int value) { params.seq = params.seq_kv = value; });
  cross(sweep.causal, [](auto& params, int value) { params.causal = value; });
  cross(sweep.deterministic, [](auto& params, int value) { params.deterministic = value; });
  return cases;
}

TEST_F(HopperDispatch, TheGpuTestsReachEveryCompiledKernel) {
  std::set<std::string> unreached;
  add_compiled<sm90::ForwardConfig>(unreached, false, Pass::kFwd);
  add_compiled<sm90::BackwardConfig>(unreached, false, Pass::kBwd);
  add_compiled<sm80::ForwardConfig>(unreached, true, Pass::kFwd);
  add_compiled<sm80::BackwardConfig>(unreached, true, Pass::kBwd);
  ASSERT_GT(unreached.size(), 100U);
  const float sink = 0;
  for (const KernelSweep& sweep : kernel_sweeps()) {
    const attnbench_options options{.struct_bytes = sizeof(attnbench_options),
                                    .v_head_dim = sweep.v_head_dim,
                                    .chunk = sweep.chunk,
                                    .softcap = static_cast<double>(sweep.softcap),
                                    .sinks = sweep.sinks ? &sink : nullptr};
    for (const attnbench_params& params : cases_of(sweep, options)) erase_planned(unreached, params);
  }
  EXPECT_EQ(std::vector(unreached.begin(), unreached.end()), std::vector<std::string>{});
}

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

void erase_planned(std::set<std::string>& keys, const ServingSweep& sweep, int head_dim, int page_size) {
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
  add_compiled<sm80::ServingConfig>(unreached, true, Pass::kFwd);
  ASSERT_GT(unreached.size(), 30U);
  for (const ServingSweep& sweep : serving_sweeps()) {
    for (const int head_dim : sweep.head_dims) {
      for (const int page_size : sweep.page_sizes) erase_planned(unreached, sweep, head_dim, page_size);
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
  EXPECT_EQ(variant(32, 64), "serving-e4m3/d64/pack8") << "the heads would be padded";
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

TEST_F(HopperDispatch, TheTileFollowsTheWaves) {
  EXPECT_EQ(plan(shape(1, 1536, 128), Pass::kFwd, kHopper).variant, "192x64/d128") << "128 tiles, not 192";
  EXPECT_EQ(plan(shape(1, 1024, 128), Pass::kFwd, kHopper).variant, "128x128/d128") << "one wave of either";
}

TEST_F(HopperDispatch, OnlyHeadsOfOneTileGetFewerStages) {
  EXPECT_EQ(plan(shape(240, 121, 64), Pass::kFwd, kHopper).variant, "128x128-shallow/d64");
  EXPECT_EQ(plan(shape(1, 1024, 64), Pass::kFwd, kHopper).variant, "128x128/d64");
}

TEST_F(HopperDispatch, TheForwardWorkspaceDoesNotGrowWithSeq) {
  EXPECT_EQ(plan(shape(1, 1 << 20, 128), Pass::kFwd, kHopper).workspace_bytes, WorkspaceLayout::kAlignment);
}

TEST_F(HopperDispatch, OnlyLongSequencesSumDq) {
  EXPECT_EQ(plan(shape(1, 8192, 128), Pass::kBwd, kHopper).variant, "dqdkdv/d128");
  EXPECT_EQ(plan(shape(16, 512, 128), Pass::kBwd, kHopper).variant, "dq/d128+dkdv/d128");
}

TEST_F(HopperDispatch, DqGoesFirstUnlessTheOtherKernelLeavesALongTail) {
  attnbench_params params = shape(16, 1024, 256);
  params.causal = 1;
  EXPECT_EQ(plan(params, Pass::kBwd, kHopper).variant, "dq/d256+dkdv/d256");
  params.batch = 1;
  params.kv_heads = 8;
  EXPECT_THAT(plan(params, Pass::kBwd, kHopper).variant, StartsWith("dkdv/d256+dq/d256"));
}

TEST_F(HopperDispatch, ANameBindsOnePassAndIsNeverReplaced) {
  attnbench_params params = shape(1, 8192, 64);
  params.variant = "256x64";
  EXPECT_EQ(plan(params, Pass::kFwd, kHopper).variant, "256x64/d64");
  EXPECT_THAT(plan(params, Pass::kBwd, kHopper).variant, Not(HasSubstr("256x64")));
  EXPECT_THROW(plan(params, Pass::kFwd, kConsumer), Unsupported);
  params.head_dim = 128;
  EXPECT_THROW(plan(params, Pass::kFwd, kHopper), Unsupported);
  params.variant = "dqdkdv";
  params.deterministic = 1;
  EXPECT_THROW(plan(params, Pass::kBwd, kHopper), Unsupported);
}

}  // namespace
}  // namespace attnbench::kernels
