#include <map>

#include "base/install.hpp"
#include "spec/spec_helpers.hpp"

namespace attnbench {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;

std::vector<std::int64_t> column(const Spec& spec, std::int64_t Case::*field) {
  std::vector<std::int64_t> values;
  for (const Case& c : cases_of(spec)) values.push_back(c.*field);
  return values;
}

Spec with_flags(std::string_view text, std::string_view flags) {
  Spec spec = spec_of(text);
  spec.override_with(spec_of(flags));
  return spec;
}

TEST(Expand, ARangeDoublesAndIncludesItsEnd) {
  EXPECT_THAT(column(spec_of("seq: 512..4k"), &Case::seq), ElementsAre(512, 1024, 2048, 4096));
  EXPECT_THAT(column(spec_of("seq: 100..500, 7, 3..3"), &Case::seq), ElementsAre(100, 200, 400, 500, 7, 3));
}

TEST(Expand, FillsInDefaults) {
  EXPECT_THAT(cases_of(spec_of("seq: 5")), ElementsAre(Case{{1, 16, 16, 5, 5, 64, Dtype::kF16}}));
  EXPECT_EQ(cases_of(spec_of("{seq: 5, device: cpu}")).at(0).dtype, Dtype::kF32);
  EXPECT_EQ(cases_of(spec_of("{seq: 5, device: cpu, dtype: half}")).at(0).dtype, Dtype::kF16);
}

TEST(Expand, DerivesBatchAndHeads) {
  EXPECT_THAT(column(spec_of("{seq: [300, 1k, 4k], tokens: 1k}"), &Case::batch), ElementsAre(3, 1, 1));
  EXPECT_THAT(column(spec_of("{seq: 1, head_dim: [64, 80, 512], hidden: 256}"), &Case::kv_heads),
              ElementsAre(4, 3, 1));
}

TEST(Expand, EqualCasesRunOnce) {
  EXPECT_THAT(
      cases_of(spec_of("{seq: [1k, 1024], dtypes: [f16, half], causal_align: [top-left, bottom-right]}")),
      SizeIs(1));
  EXPECT_THAT(cases_of(spec_of("{seq: 8, pass: [fwd, bwd], deterministic: both}")), SizeIs(3));
}

TEST(Expand, AFlagReplacesBothKeysOfAPair) {
  EXPECT_THAT(column(with_flags("{seq: 8, tokens: 64}", "batch: 3"), &Case::batch), ElementsAre(3));
  EXPECT_THAT(column(with_flags("{seq: 8, heads: 5}", "hidden: 128"), &Case::heads), ElementsAre(2));
  EXPECT_FALSE(resolve_settings(with_flags("samples: 5", "seconds: 2")).samples);
}

TEST(Expand, ShapeFlagsFilterNamedSizes) {
  const char* sizes = "sizes: [tiny, GPT2, llama3-2k, {name: mine, seq: 777, head_dim: 80}]";
  EXPECT_THAT(column(with_flags(sizes, "head_dim: [64, 80]"), &Case::seq), ElementsAre(128, 1024, 777));
  EXPECT_THAT([&] { cases_of(with_flags(sizes, "seq: 9")); },
              ThrowsMessage<InputError>(HasSubstr("no case is left")));
}

TEST(Expand, ASizesFlagReplacesTheShapeAxes) {
  EXPECT_THAT(cases_of(with_flags("{seq: 8, tokens: 64, dtype: bf16}", "sizes: vit")),
              ElementsAre(Case{{1, 16, 16, 1408, 1408, 64, Dtype::kBf16}}));
}

std::vector<std::string> notices_of(const Spec& spec) {
  return expand(spec, resolve_settings(spec)).notices;
}

TEST(Sizes, AnAxisThatASizeLeavesOutIsCrossedWithIt) {
  const Spec spec = spec_of("{sizes: [{seq: 8}, {seq: 9}], batch: [1, 8]}");
  EXPECT_THAT(column(spec, &Case::batch), ElementsAre(1, 8, 1, 8));
  EXPECT_THAT(notices_of(spec), SizeIs(0));
  EXPECT_THAT(column(spec_of("{sizes: [{heads: 2}], seq: [8, 9]}"), &Case::seq_kv), ElementsAre(8, 9));
  EXPECT_THAT(column(spec_of("{sizes: llama3-8k, kv_heads: 8}"), &Case::kv_heads), ElementsAre(8));
}

TEST(Sizes, MaySetAnyAxisWhichThenFiltersWithANotice) {
  const char* sizes = "sizes: [{seq: 8, causal: true, window: 3}, {seq: 9, dtype: bf16}, {lengths: 4+6}]";
  const std::vector<Case> cases = cases_of(spec_of(sizes));
  ASSERT_THAT(cases, SizeIs(3));
  EXPECT_EQ(describe(cases[0]), "batch 1, heads 16, seq 8, head_dim 64, f16, causal, window 3");
  EXPECT_EQ(describe(cases[1]), "batch 1, heads 16, seq 9, head_dim 64, bf16");
  EXPECT_EQ(describe(cases[2]), "batch 1, heads 16, seq 10, head_dim 64, f16, lengths 4+6");

  EXPECT_THAT(column(with_flags(sizes, "causal: both"), &Case::seq), ElementsAre(9, 10, 8, 9, 10));
  EXPECT_THAT(column(with_flags(sizes, "causal: false"), &Case::seq), ElementsAre(9, 10));
  EXPECT_THAT(notices_of(with_flags(sizes, "causal: false")),
              ElementsAre(HasSubstr("causal drops 1 of the 3 sizes")));
  EXPECT_THAT(column(spec_of("{sizes: [tiny, gpt2], tokens: 1k}"), &Case::seq), ElementsAre(128));
}

TEST(Sizes, KvHeadsThatDoNotDivideDropTheSizeWithANotice) {
  const Spec spec = spec_of("{sizes: [gpt2, vit], kv_heads: [4, 8]}");
  EXPECT_THAT(column(spec, &Case::heads), ElementsAre(12, 16, 16));
  EXPECT_THAT(notices_of(spec),
              ElementsAre(HasSubstr("kv_heads 8 drops the sizes whose heads it does not divide: gpt2")));
  EXPECT_THAT(refusal("{sizes: gpt2, kv_heads: 8}"), HasSubstr("no case is left: kv_heads 8"));
  EXPECT_THAT(refusal("sizes: [{seq: 8, heads: 3, kv_heads: 2}, vit]"), HasSubstr("not a multiple"));
}

TEST(Sizes, PickingOneKeepsWhatTheSpecCrossesWithIt) {
  Spec spec = spec_of("{sizes: [{name: a, seq: 8}, {name: b, seq: 9}, {name: a, seq: 10}], batch: [1, 8]}");
  Spec flags;
  flags.add(find_key("sizes"), {"a", "--sizes"}, spec.sizes);
  spec.override_with(flags);
  EXPECT_THAT(column(spec, &Case::seq), ElementsAre(8, 8, 10, 10));
}

TEST(Sizes, TheFirstOfSeveralMergedMapsWins) {
  EXPECT_THAT(column(spec_of("sizes: [&a {seq: 8}, &b {seq: 9, batch: 2}, {<<: [*a, *b]}]"), &Case::seq),
              ElementsAre(8, 9, 8));
}

std::vector<Case> random_cases(std::string_view text, std::int64_t count) {
  Spec spec = spec_of(text);
  draw_sizes(spec, count, resolve_settings(spec));
  return cases_of(spec);
}

TEST(RandomSizes, AreVariedAndLoadAGpuForMilliseconds) {
  const std::vector<Case> cases = random_cases("seed: 3", 400);
  ASSERT_THAT(cases, SizeIs(400));
  const auto share = [&](auto holds) {
    return static_cast<double>(std::ranges::count_if(cases, holds)) / 400;
  };
  const double packed = share([](const Case& c) { return c.lengths != Label::kNone; });
  EXPECT_NEAR(packed, 0.25, 0.1);
  EXPECT_NEAR(share([](const Case& c) { return c.batch > 1; }) / (1 - packed), 0.5, 0.1);
  EXPECT_NEAR(share([](const Case& c) { return c.group() > 1; }), 0.65, 0.1);
  EXPECT_GT(share([](const Case& c) { return c.seq % 2 == 1; }), 0.25);
  for (const Case& c : cases) {
    EXPECT_LT(flops(c), 6e11) << describe(c);
    EXPECT_GT(c.query_rows() * c.head_dim, 1 << 20) << describe(c);
    EXPECT_FALSE(is_digest(to_string(c.lengths))) << describe(c);
  }
}

TEST(RandomSizes, FollowTheSeedAndNotTheCount) {
  const std::vector<Case> ten = random_cases("seed: 1", 10);
  EXPECT_EQ(random_cases("seed: 1", 4), std::vector(ten.begin(), ten.begin() + 4));
  EXPECT_NE(random_cases("seed: 2", 10), ten);
}

TEST(RandomSizes, AreSlicedByShapesAndCrossedWithOptions) {
  const std::vector<Case> cases =
      random_cases("{head_dim: [72, 96], kv_heads: 3, causal: true, lengths: none, pass: [fwd, bwd]}", 30);
  ASSERT_THAT(cases, SizeIs(60));
  for (const Case& c : cases) {
    EXPECT_TRUE((c.head_dim == 72 || c.head_dim == 96) && c.kv_heads == 3 && c.causal &&
                c.lengths == Label::kNone)
        << describe(c);
  }
  for (const Case& c : random_cases("{heads: 10, seq: 100, tokens: 1000}", 30))
    EXPECT_TRUE(c.heads == 10 && c.seq == 100 && c.batch == 10) << describe(c);
}

TEST(Expand, RefusesTooManyCasesWithoutListingThem) {
  EXPECT_THAT(
      refusal("{seq: 1..1m, seq_kv: 1..1m, batch: 1..1m, heads: 1..1m, window: 1..1m, head_dim: 1..1m}"),
      HasSubstr("85766121 cases are too many"));
}

TEST(Settings, TheBaselineIsNaiveOrTheFirst) {
  EXPECT_EQ(resolve_settings(spec_of("impls: [FLASH, naive]")).baseline, "naive");
  EXPECT_EQ(resolve_settings(spec_of("impls: [FLASH, cudnn, fused]")),
            (Settings{{"fused", "cudnn"}, "fused"}));
  EXPECT_EQ(
      resolve_settings(with_flags("{impls: [cudnn, fused], baseline: cudnn}", "impls: fused,naive")).baseline,
      "naive");
  EXPECT_EQ(
      resolve_settings(with_flags("{impls: [cudnn, fused], baseline: cudnn}", "impls: naive,cudnn")).baseline,
      "cudnn");
}

TEST(Settings, PluginsJoinUnlessTheListNamesOne) {
  const std::vector<std::string> plugins = {"old", "new"};
  EXPECT_THAT(resolve_settings({}, plugins).impls, ElementsAre("naive", "fused", "old", "new"));
  EXPECT_THAT(resolve_settings(spec_of("impls: [fused, new]"), plugins).impls, ElementsAre("fused", "new"));
}

TEST(Settings, TolerancesAreByImplementation) {
  for (const char* text :
       {"tolerance: [FLASH=0.06, naive = 1%]", "tolerance: {fused: 0.06, naive: 0.01, absent: 0.5}"}) {
    const Settings settings = resolve_settings(spec_of(text));
    EXPECT_EQ(settings.tolerance_of("fused"), 0.06) << text;
    EXPECT_EQ(settings.tolerance_of("naive"), 0.01) << text;
    EXPECT_EQ(settings.tolerance_of("absent"), std::nullopt) << text;
  }
  EXPECT_THAT(refusal("tolerance: [fused=0.1, flash=0.2]"), HasSubstr("more than once"));
}

TEST(Settings, ReadsMemorySizes) {
  const auto limit = [](const std::string& text) {
    return resolve_settings(spec_of("mem_limit: " + text)).mem_limit_bytes;
  };
  EXPECT_EQ(limit("24GiB"), std::int64_t{24} << 30);
  EXPECT_EQ(limit("1.5 gb"), 1'500'000'000);
  EXPECT_EQ(limit("4096"), 4096);
}

TEST(ShippedConfigs, HaveTheirCaseCounts) {
  std::map<std::string, std::size_t> counts;
  for (const std::string& name : config_names(configs_directory())) {
    counts[name] = cases_of(read_spec(find_spec(name, configs_directory()))).size();
  }
  const std::map<std::string, std::size_t> expected = {
      {"core", 36},  {"decode", 6},    {"default", 40},    {"default-cpu", 16}, {"memory", 9}, {"models", 7},
      {"smoke", 4},  {"vision", 9},    {"vit-serving", 6}, {"window", 6},       {"ragged", 2}, {"dropout", 2},
      {"sparse", 2}, {"training", 98}, {"extend", 8},      {"serving", 13},     {"mla", 8},    {"fp8", 28}};
  EXPECT_THAT(counts, ::testing::IsSupersetOf(expected));
}

}  // namespace
}  // namespace attnbench
