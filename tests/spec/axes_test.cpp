// Holds the result schema and the manual to the table of axes.
#include "spec/axes.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "problem/features.hpp"
#include "spec/json.hpp"
#include "spec/spec_helpers.hpp"

namespace attnbench {
namespace {

using ::testing::HasSubstr;
using ::testing::SizeIs;

// The spellings that are written, in the table's order.
Json written_words(const Axis& axis) {
  Json words = Json::array();
  for (const Word& word : axis.words) {
    if (axis.format(word.value) == word.text) words.push_back(word.text);
  }
  return words;
}

TEST(Axes, TheSchemaDescribesEachOfThem) {
  const Json schema = Json::parse(std::ifstream(ATTNBENCH_DOCS "/result.schema.json")).at("$defs").at("case");
  ASSERT_THAT(schema.at("properties"), SizeIs(case_axes().size()));
  for (const Axis& axis : case_axes()) {
    SCOPED_TRACE(axis.name);
    const Json& property = schema.at("properties").at(std::string(axis.name));
    switch (axis.kind) {
      case Axis::Kind::kCount:
        EXPECT_THAT(property.dump(), HasSubstr(axis.minimum == 0 ? "$defs/count" : "$defs/size"));
        break;
      case Axis::Kind::kWord:
        EXPECT_EQ(property.at("enum"), written_words(axis));
        break;
      case Axis::Kind::kBoolean:
        EXPECT_EQ(property.at("type"), "boolean");
        break;
      case Axis::Kind::kReal:
        EXPECT_EQ(property.at("type"), "number");
        break;
      case Axis::Kind::kLabel:
        EXPECT_EQ(property.at("type"), "string");
        break;
    }
  }
  for (const Json& name : schema.at("required"))
    EXPECT_TRUE(axis_named(name.get<std::string>()).is_always_stored) << name;
}

TEST(Axes, AProblemRequiresTheFeatureOfEachThatItUses) {
  const std::map<std::string_view, std::string_view> uses = {
      {"kv_heads", "2"}, {"seq_kv", "9"},      {"causal", "true"},        {"causal_align", "top-left"},
      {"window", "3"},   {"layout", "bhsd"},   {"deterministic", "true"}, {"dropout", "0.1"},
      {"scale", "0.5"},  {"v_head_dim", "32"}, {"softcap", "50"},         {"sinks", "true"},
      {"chunk", "4"},    {"page_size", "16"},  {"mla", "true"},           {"kv_dtype", "fp8"}};
  for (const auto& [name, text] : uses) {
    const Axis& axis = axis_named(name);
    Case c;
    axis.set(c, axis.parse(text).front());
    EXPECT_EQ(required_features({c}), required_features({}) | axis.feature) << name;
  }
}

// An implementation that ignored any other would go unnoticed.
TEST(Axes, OnlyThoseThatEveryImplementationHonoursNeedNoFeature) {
  std::vector<std::string_view> free;
  for (const Axis& axis : case_axes()) {
    if (axis.feature == 0) free.push_back(axis.name);
  }
  EXPECT_THAT(free, ::testing::ElementsAre("batch", "heads", "seq", "head_dim", "dtype", "pass", "flush_mib",
                                           "inputs"));
}

TEST(Scale, IsStoredAndSaidOnlyWhereItIsNotTheDefault) {
  const std::vector<Case> cases = cases_of(spec_of("{seq: 8, head_dim: 64, scale: [auto, 0.125, 0.5]}"));
  ASSERT_THAT(cases, SizeIs(2));
  EXPECT_EQ(cases[0].softmax_scale(), 0.125);
  EXPECT_FALSE(case_to_json(cases[0]).contains("scale"));
  EXPECT_EQ(case_to_json(cases[1]).at("scale"), 0.5);
  EXPECT_EQ(case_from_json(case_to_json(cases[1])), cases[1]);
  EXPECT_EQ(to_flags(cases[1]), to_flags(cases[0]) + " --scale 0.5");
  EXPECT_EQ(cases_of(spec_of("{seq: 8, head_dim: 128, scale: 0.08838834764831845}")).at(0).scale, 0);

  const Filter of_an_eighth{.axes = {{"scale", {0.125}}}};
  EXPECT_TRUE(of_an_eighth.keeps_case(cases[0], {}));
  EXPECT_FALSE(of_an_eighth.keeps_case(cases[1], {}));
}

TEST(Scale, IsPositiveAndRefusedInALayer) {
  for (const std::string value : {"0", "-1", "nan", "1e-40", "big"})
    EXPECT_THAT(refusal("seq: 8\nscale: " + value), HasSubstr("s.yaml:2: scale: ")) << value;
  EXPECT_THAT(refusal("{seq: 8, scope: layer, scale: 0.5}"),
              HasSubstr("scope layer does not take scale 0.5"));
  EXPECT_EQ(refusal("{seq: 8, scope: layer, scale: 0.125}"), "accepted");
}

TEST(KvDtype, IsStoredAndSaidOnlyWhereItIsNotTheDtype) {
  const std::vector<Case> cases = cases_of(spec_of("{seq: 8, dtype: bf16, kv_dtype: [bf16, fp8]}"));
  ASSERT_THAT(cases, SizeIs(2));
  EXPECT_EQ(cases[0], only_case("{seq: 8, dtype: bf16}"));
  EXPECT_FALSE(case_to_json(cases[0]).contains("kv_dtype"));
  EXPECT_EQ(case_to_json(cases[1]).at("kv_dtype"), "e4m3");
  EXPECT_EQ(case_from_json(case_to_json(cases[1])), cases[1]);
  EXPECT_EQ(describe(cases[1]), describe(cases[0]) + ", kv_dtype e4m3");
  EXPECT_EQ(only_case("{seq: 8, dtype: fp8, kv_dtype: fp8}"), only_case("{seq: 8, dtype: float8_e4m3fn}"));
  EXPECT_EQ(only_case("{seq: 8, kv_dtype: fp8_e4m3}"), only_case("{seq: 8, kv_dtype: e4m3}"));

  const auto keeps = [&](Dtype dtype, const Case& c) {
    return Filter{.axes = {{"kv_dtype", {static_cast<std::int64_t>(dtype)}}}}.keeps_case(c, {});
  };
  EXPECT_TRUE(keeps(Dtype::kBf16, cases[0]) && keeps(Dtype::kE4m3, cases[1]));
  EXPECT_FALSE(keeps(Dtype::kF16, cases[0]) || keeps(Dtype::kE4m3, cases[0]) ||
               keeps(Dtype::kBf16, cases[1]));
}

TEST(Axes, OfInferenceRefuseWhatTheyCannotMean) {
  const std::map<std::string, std::string> refusals = {
      {"dtype: f16, kv_dtype: bf16", "kv_dtype bf16 is neither e4m3 nor the dtype, f16"},
      {"dtype: fp8, kv_dtype: bf16", "neither e4m3 nor the dtype"},
      {"dtype: f32, kv_dtype: fp8", "needs the dtype f16 or bf16, not f32"},
      {"dtype: fp8, scope: layer", "scope layer does not take dtype e4m3"},
      {"kv_dtype: fp8, scope: layer", "scope layer does not take kv_dtype"},
      {"page_size: 4, scope: layer", "scope layer does not take page_size"},
      {"page_size: -1", "page_size"},
      {"page_size: 4, dropout: 0.1", "pages take no dropout"},
      {"page_size: 4, mask: 0.5", "pages take no mask"},
      {"page_size: 1, requests: q1s1m_1000q1", "a page table of 1001 x 1048576 entries"},
      {"page_size: 2000m, batch: 1m", "too large"},
      {"mla: true, v_head_dim: 128", "v_head_dim (128) cannot be over head_dim (64)"}};
  for (const auto& [axes, message] : refusals)
    EXPECT_THAT(refusal("{seq: 8, " + axes + "}"), HasSubstr(message));
}

// Each is "| `name` ... | meaning | default |".
std::vector<std::string> rows_of_the_manual() {
  std::ifstream page(ATTNBENCH_DOCS "/specs.md");
  std::string line;
  while (std::getline(page, line) && line != "| Axis | Meaning | Default |") {
  }
  std::vector<std::string> rows;
  while (std::getline(page, line) && line.starts_with('|')) rows.push_back(line);
  return rows;
}

TEST(Axes, TheManualListsEachWithItsDefault) {
  const std::vector<std::string> rows = rows_of_the_manual();
  for (const Axis& axis : spec_axes()) {
    SCOPED_TRACE(axis.name);
    const auto row = std::ranges::find_if(rows, [&](const std::string& text) {
      return text.find("`" + std::string(axis.name) + "`") < text.find('|', 1);
    });
    ASSERT_NE(row, rows.end());
    EXPECT_THAT(row->substr(row->rfind('|', row->size() - 2)), HasSubstr(axis.default_text()));
    if (axis.kind != Axis::Kind::kWord) continue;
    for (const Json& word : written_words(axis)) EXPECT_THAT(*row, HasSubstr(word.get<std::string>()));
  }
}

}  // namespace
}  // namespace attnbench
