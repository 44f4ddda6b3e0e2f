// Which kernels a dense or packed batch gets, on cards that need not be present.
#include "api/dispatch.hpp"

#include <gmock/gmock.h>

#include <set>
#include <tuple>

#include "gpu/kernel_sweeps.hpp"
#include "planning.hpp"
#include "sm80/backward_params.hpp"
#include "sm80/forward_params.hpp"
#include "sm90/backward_params.hpp"
#include "sm90/forward_params.hpp"

namespace attnbench::kernels {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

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
