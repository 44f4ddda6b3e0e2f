// Which cases `check` runs, and which of their rows are compared.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "base/input_error.hpp"
#include "bench/check_cases.hpp"
#include "bench/compare.hpp"

namespace attnbench {
namespace {

using ::testing::IsSupersetOf;
using Triple = std::array<int64_t, 3>;

std::vector<Case> random_cases(const CheckSelection& selection) {
  std::vector<Case> cases;
  for (const CheckCase& c : check_cases(selection)) {
    if (c.edge.empty()) cases.push_back(c.problem);
  }
  return cases;
}

TEST(CheckCases, TheDefaultShapesCoverEveryFeatureInBothPasses) {
  const std::vector<Case> cases = random_cases({});
  std::set<int64_t> head_dims;
  for (const Case& c : cases) head_dims.insert(c.head_dim);
  EXPECT_EQ(head_dims.size(), 32 + 1);  // and MLA's 576

  const std::vector<std::pair<const char*, bool (*)(const Case&)>> features = {
      {"odd groups", [](const Case& c) { return c.heads / c.kv_heads % 2 == 1 && c.heads > c.kv_heads; }},
      {"multi-query", [](const Case& c) { return c.kv_heads == 1 && c.heads > 1; }},
      {"empty rows", [](const Case& c) { return c.keys_in_reach(0).size() == 0; }},
      {"decode", [](const Case& c) { return c.seq == 1 && c.seq_kv > 8192; }},
      {"top-left", [](const Case& c) { return c.causal_align == CausalAlign::kTopLeft; }},
      {"causal window", [](const Case& c) { return c.window > 0 && c.causal; }},
      {"two-sided window", [](const Case& c) { return c.window > 0 && !c.causal; }},
      {"bhsd", [](const Case& c) { return c.layout == Layout::kBhsd; }},
      {"strided V", [](const Case& c) { return c.v_stride_mult > 1; }},
      {"many tiles", [](const Case& c) { return c.batch * c.heads * (c.seq / 128) > 600; }},
      {"packed", [](const Case& c) { return c.lengths != Label::kNone; }},
      {"requests", [](const Case& c) { return has_requests(c) && c.seq != c.seq_kv; }},
      {"dropout", [](const Case& c) { return c.dropout > 0; }},
      {"block mask", [](const Case& c) { return c.block_mask != Label::kNone; }},
      {"mask", [](const Case& c) { return c.mask != Label::kNone; }},
      {"scale", [](const Case& c) { return c.scale != 0; }},
      {"f32", [](const Case& c) { return c.dtype == Dtype::kF32; }},
      {"tf32", [](const Case& c) { return c.dtype == Dtype::kTf32; }}};
  for (const auto& feature : features) {
    for (const bool backward : {false, true}) {
      const auto has_it = [&](const Case& c) { return has_backward(c) == backward && feature.second(c); };
      EXPECT_TRUE(std::ranges::any_of(cases, has_it)) << feature.first << ", backward " << backward;
    }
  }
  EXPECT_TRUE(std::ranges::any_of(cases, &Case::deterministic));
}

TEST(CheckCases, TheDefaultShapesCoverWhatOnlyInferenceHas) {
  const std::vector<Case> cases = random_cases({});
  const std::vector<std::pair<const char*, bool (*)(const Case&)>> features = {
      {"paged requests", [](const Case& c) { return is_paged(c) && has_requests(c); }},
      {"paged dense", [](const Case& c) { return is_paged(c) && !is_packed(c); }},
      {"paged window", [](const Case& c) { return is_paged(c) && c.window > 0; }},
      {"small MLA", [](const Case& c) { return c.mla && c.head_dim <= 256; }},
      {"MLA decode", [](const Case& c) { return c.mla && c.head_dim == 576 && c.seq < c.seq_kv; }},
      {"e4m3 cache", [](const Case& c) { return c.quantised_kv; }},
      {"e4m3", [](const Case& c) { return c.dtype == Dtype::kE4m3; }}};
  for (const auto& [name, has_it] : features) EXPECT_TRUE(std::ranges::any_of(cases, has_it)) << name;
  for (const CheckCase& c : check_cases({}))
    EXPECT_FALSE(is_for_inference(c.problem) && has_backward(c.problem)) << describe(c.problem);
}

TEST(CheckCases, AreValidAndCanonical) {
  for (const bool small : {false, true}) {
    for (const CheckCase& c : check_cases({.random_count = 3000, .seed = 5, .small = small})) {
      EXPECT_NO_THROW(validate(c.problem)) << describe(c.problem);
      EXPECT_EQ(c.problem, canonical(c.problem));
      EXPECT_TRUE(!small || flops(c.problem) < 2e9) << describe(c.problem);
    }
  }
}

TEST(CheckCases, FollowTheSeedAndNotTheCount) {
  const std::vector<Case> few = random_cases({.random_count = 10, .seed = 1});
  const std::vector<Case> many = random_cases({.random_count = 20, .seed = 1});
  EXPECT_TRUE(std::equal(few.begin(), few.end(), many.begin()));
  EXPECT_NE(few, random_cases({.random_count = 10, .seed = 2}));
}

TEST(CheckCases, KeepTheirCountInASlice) {
  const CheckSelection slice = {.dtypes = {Dtype::kTf32}, .passes = {Pass::kFwdBwd}};
  EXPECT_EQ(random_cases(slice).size(), slice.random_count);
  for (const CheckCase& c : check_cases(slice)) {
    EXPECT_TRUE(c.problem.dtype == Dtype::kTf32 && c.problem.pass == Pass::kFwdBwd) << describe(c.problem);
  }
}

TEST(CheckCases, TheCpuRunsAHugeEdgeCaseOnlyByName) {
  const auto huge = ::testing::Contains(::testing::Field(&CheckCase::edge, "score-overflow"));
  CheckSelection selection;
  selection.device = DeviceKind::kCpu;
  EXPECT_THAT(check_cases(selection), ::testing::Not(huge));
  selection.edge = "score-overflow";
  EXPECT_THAT(check_cases(selection), huge);
}

TEST(CheckCases, OneEdgeCaseCanBePicked) {
  EXPECT_THAT(check_cases({.edge = "Window-Edge"}),
              ::testing::AllOf(::testing::SizeIs(5),
                               ::testing::Each(::testing::Field(&CheckCase::edge, "window-edge"))));
  EXPECT_THROW(check_cases({.edge = "window-egde"}), InputError);
}

TEST(CheckCases, FusedHasNoKnownLimits) {
  EXPECT_TRUE(is_known_limit("f16-overflow", "naive"));
  EXPECT_FALSE(is_known_limit("f16-overflow", "fused"));
  EXPECT_FALSE(is_known_limit("f16-overflow", "fused:sm80"));
  EXPECT_FALSE(is_known_limit("window-edge", "naive"));
  EXPECT_FALSE(is_known_limit("", "naive"));
}

TEST(CheckCases, OnlyCudnnIsExcusedForTheNanInALastPage) {
  constexpr std::string_view kNan = "O: not finite, first at batch 0, head 0, token 0, column 0";
  const CheckCase partial = check_cases({.edge = "page-edge"}).front();
  EXPECT_TRUE(is_known_limit(partial, "cudnn", kNan));
  EXPECT_FALSE(is_known_limit(partial, "cudnn", "O: relative error 0.1 (limit 0.002)"));
  EXPECT_FALSE(is_known_limit(partial, "fused", kNan));
  EXPECT_FALSE(is_known_limit(partial, "mine", kNan));
  EXPECT_FALSE(is_known_limit(check_cases({.edge = "page-overflow"}).front(), "cudnn", kNan));
  EXPECT_FALSE(is_known_limit(check_cases({.edge = "request-edge"}).front(), "cudnn", kNan));
}

TEST(Sampling, AlwaysTakesTheCornersAndTileEdges) {
  const Case c = {{.batch = 5, .heads = 6, .kv_heads = 3, .seq = 1000, .seq_kv = 700}};
  std::set<Triple> rows;
  for (const RowId& row : sample_queries(c, 256, 1)) rows.insert({row.batch, row.head, row.token});
  EXPECT_EQ(rows.size(), 256);
  for (const int64_t token : {0, 63, 64, 127, 128, 895, 896, 999}) {
    EXPECT_THAT(rows, IsSupersetOf<Triple>({{0, 0, token}, {0, 5, token}, {4, 0, token}, {4, 5, token}}));
  }
  const std::vector<KeySample> keys = sample_keys(c, 2, 1);
  ASSERT_EQ(keys.size(), 2);
  EXPECT_TRUE(keys[0].batch == 0 && keys[0].kv_head == 0 && keys[1].batch == 4 && keys[1].kv_head == 2);
  EXPECT_THAT(keys[1].keys, IsSupersetOf({0, 127, 128, 639, 640, 699}));
}

TEST(Sampling, StaysInsideTheTensors) {
  for (const Case& c : random_cases({.random_count = 100})) {
    for (const auto& rows : {sample_queries(c, 256, 3), sample_long_queries(c, 3)}) {
      const auto inside = [&](const RowId& row) {
        return row.batch < c.batch && row.head < c.heads && row.token >= 0 && row.token < c.seq;
      };
      EXPECT_TRUE(!rows.empty() && std::ranges::all_of(rows, inside)) << describe(c);
    }
    for (const KeySample& sample : sample_keys(c, 4, 3)) {
      EXPECT_TRUE(sample.keys.front() == 0 && sample.keys.back() == c.seq_kv - 1) << describe(c);
    }
  }
}

}  // namespace
}  // namespace attnbench
