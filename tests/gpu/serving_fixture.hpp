// The shapes and fixtures of the tests that run serving batches through the kernel API.
#pragma once

#include <array>

#include "gpu_test.hpp"
#include "serving_batch.hpp"
#include "spec/case.hpp"

namespace attnbench {

inline constexpr Attention kPaged{
    .heads = 8, .kv_heads = 2, .head_dim = 128, .dtype = Dtype::kBf16, .causal = true, .page_size = 16};
inline constexpr Attention kMla{.heads = 16,
                                .kv_heads = 1,
                                .head_dim = 576,
                                .dtype = Dtype::kBf16,
                                .causal = true,
                                .v_head_dim = 512,
                                .page_size = 64,
                                .mla = true};

// Prefills and decodes, one of them long enough to be split. Hardly any ends with its page.
inline constexpr auto kMixed =
    std::to_array<Request>({{1, 77}, {150, 150}, {1, 5003}, {4, 256}, {70, 333}, {1, 1}});
inline constexpr auto kDecodes = std::to_array<Request>({{2, 65}, {2, 3001}, {2, 2}, {2, 640}});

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
class ServingCases : public Serving {
 protected:
  void SetUp() override {
    if (!sanitizer().empty()) GTEST_SKIP() << "too many cases for compute-sanitizer";
    Serving::SetUp();
  }
};

}  // namespace attnbench
