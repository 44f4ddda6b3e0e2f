// The one description of a problem: its window rule, its features and its C forms.
#include <gmock/gmock.h>

#include <bit>

#include "bench/tensors.hpp"
#include "problem/abi.hpp"
#include "problem/features.hpp"

namespace attnbench {
namespace {

TEST(Problem, KeyOffsetsFollowTheDefinitionOfTheWindow) {
  for (int number = 0; number < 5 * 5 * 12 * 4; ++number) {
    const Attention a = {.seq = 1 + number % 5,
                         .seq_kv = 1 + number / 5 % 5,
                         .causal = number / 300 % 2 == 1,
                         .causal_align = number >= 600 ? CausalAlign::kTopLeft : CausalAlign::kBottomRight,
                         .window = number / 25 % 12};
    const KeyOffsets offsets = a.key_offsets();
    for (int64_t offset = 1 - a.seq; offset < a.seq_kv; ++offset) {
      const int64_t ahead = offset - a.diagonal();
      const bool seen = (!a.causal || ahead <= 0) && (a.window == 0 || std::abs(ahead) < a.window);
      ASSERT_EQ(offsets.low <= offset && offset < offsets.high, seen) << number << " at " << offset;
    }
  }
}

// Every feature at once. Its pointers are never followed.
Problem demanding_problem() {
  static const int32_t kStarts[2] = {};
  static const uint8_t kMasks[2] = {};
  static float sink = 0;
  Problem problem = lay_out({{2,
                              6,
                              3,
                              5,
                              7,
                              8,
                              Dtype::kBf16,
                              true,
                              CausalAlign::kTopLeft,
                              4,
                              Pass::kBwd,
                              Layout::kBhsd,
                              true,
                              0.25,
                              0.5,
                              16,
                              30,
                              true,
                              2,
                              4,
                              true,
                              true}});
  problem.sink_logits.tensor.data = &sink;
  problem.sequence_starts = &kStarts[0];
  problem.kv_sequence_starts = &kStarts[1];
  problem.sequences = 1;
  problem.block_mask = &kMasks[0];
  problem.mask = &kMasks[1];
  problem.dropout_seed = 9;
  return problem;
}

TEST(Problem, APlainOneRequiresOnlyItsDtype) {
  Problem problem = lay_out({});
  EXPECT_EQ(required_features(problem), ATTNBENCH_FEATURE_F16);
  problem.scale = problem.default_scale();
  EXPECT_EQ(required_features(problem), ATTNBENCH_FEATURE_F16);
}

TEST(Problem, EachFeatureAloneCanBeMissing) {
  const Problem problem = demanding_problem();
  EXPECT_EQ(std::popcount(required_features(problem)), kFeatureTable.size() + 1);
  for (const FeatureInfo& feature : kFeatureTable)
    EXPECT_EQ(missing_feature(problem, ~feature.bit), feature.name);
  EXPECT_EQ(missing_feature(problem, ~Features{ATTNBENCH_FEATURE_BF16}), "bf16");
  EXPECT_EQ(missing_feature(problem, required_features(problem)), "");
}

TEST(Problem, SurvivesThePluginAbi) {
  const Problem sent = demanding_problem();
  const Problem received = from_abi(*AbiProblem<attnbench_problem>(sent).get());
  EXPECT_EQ(static_cast<const Attention&>(received), sent);
  EXPECT_EQ(required_features(received), required_features(sent));
  EXPECT_EQ(received.kv_sequence_starts, sent.kv_sequence_starts);
  EXPECT_EQ(received.mask, sent.mask);
  EXPECT_EQ(received.page_table.width, 2);
  EXPECT_EQ(received.k.batch, sent.k.batch);
  EXPECT_EQ(received.v.dtype, Dtype::kE4m3);
  EXPECT_EQ(received.v_scale.sequence_stride, 3);
  EXPECT_EQ(received.dropout_seed, sent.dropout_seed);
  EXPECT_EQ(received.d_k.tokens, sent.d_k.tokens);
  EXPECT_EQ(received.d_k.tensor.head_stride, sent.d_k.tensor.head_stride);
}

TEST(Problem, AShorterStructHasNoOptionsAndALongerOneMustLeaveItsRestZero) {
  AbiProblem<attnbench_params> params(demanding_problem());
  params.get()->struct_bytes = offsetof(attnbench_params, options);
  EXPECT_EQ(from_abi(*params.get()).kv_sequence_starts, nullptr);

  struct {
    attnbench_options known;
    int64_t newer;
  } longer = {{.struct_bytes = sizeof(longer)}, 0};
  EXPECT_FALSE(sets_newer_field(&longer.known));
  longer.newer = 1;
  EXPECT_TRUE(sets_newer_field(&longer.known));
}

}  // namespace
}  // namespace attnbench
