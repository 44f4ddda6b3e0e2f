#include "geometry/dropout.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace attnbench::kernels {
namespace {

constexpr int kSide = 256;

// Expects `holds` for about `probability` of a square of pairs: within five standard deviations.
template <typename Holds>
void expect_rate(double probability, Holds holds) {
  constexpr double kPairs = kSide * kSide;
  int count = 0;
  for (int query = 0; query < kSide; ++query) {
    for (int key = 0; key < kSide; ++key) count += holds(query, key) ? 1 : 0;
  }
  EXPECT_NEAR(count / kPairs, probability, 5 * std::sqrt(probability * (1 - probability) / kPairs));
}

// The philox2x32 rows with 10 rounds in kat_vectors, of the authors' Random123 library.
TEST(Philox, GivesThePublishedAnswers) {
  const struct {
    uint32_t counter[2];
    uint32_t key;
    uint32_t answer[2];
  } vectors[] = {{{0, 0}, 0, {0xff1dae59, 0x6cd10df2}},
                 {{0xffffffff, 0xffffffff}, 0xffffffff, {0x2c3f628b, 0xab4fd7ad}},
                 {{0x243f6a88, 0x85a308d3}, 0x13198a2e, {0xdd7ce038, 0xf62a4c12}}};
  for (const auto& known : vectors) {
    const RandomWords drawn = philox(known.counter[0], known.counter[1], known.key);
    EXPECT_EQ(drawn.word[0], known.answer[0]);
    EXPECT_EQ(drawn.word[1], known.answer[1]);
  }
}

TEST(Dropout, KeepsEverythingAtZero) {
  for (const Dropout& dropout : {Dropout(), Dropout(0, 5)}) {
    EXPECT_FALSE(dropout.active());
    EXPECT_EQ(dropout.scale<float>(), 1.F);
    expect_rate(1, [&](int query, int key) { return dropout.keeps(0, query, key); });
  }
}

TEST(Dropout, DropsAtTheRateAskedAndScalesToMatch) {
  for (const double probability : {0.01, 0.1, 0.5, 0.9}) {
    const Dropout dropout(probability, 42);
    EXPECT_TRUE(dropout.active());
    EXPECT_NEAR(1 / dropout.scale<double>(), 1 - probability, 0x1p-17);
    expect_rate(probability, [&](int query, int key) { return !dropout.keeps(3, query, key); });
  }
}

TEST(Dropout, HasAFiniteScaleJustBelowOne) {
  EXPECT_EQ(Dropout(std::nextafter(1.0, 0.0), 0).scale<float>(), 0x1p16F);
}

TEST(Dropout, DecidesNeighboursIndependently) {
  const Dropout dropout(0.5, 42);
  const int steps[][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1},  {0, 8, 0},
                          {0, 0, 8}, {0, 8, 8}, {0, 16, 0}, {0, 0, 16}};
  for (const auto& step : steps) {
    SCOPED_TRACE(testing::Message() << "heads, queries and keys apart: " << testing::PrintToString(step));
    expect_rate(0.5, [&](int query, int key) {
      return dropout.keeps(0, query, key) == dropout.keeps(step[0], query + step[1], key + step[2]);
    });
  }
}

TEST(Dropout, DependsOnBothHalvesOfTheSeed) {
  const Dropout dropout(0.5, 0);
  for (const uint64_t seed : {uint64_t{1}, uint64_t{1} << 32}) {
    const Dropout other(0.5, seed);
    // Nor may a new seed merely move the masks on to the next head.
    for (const int head : {0, 1}) {
      expect_rate(0.5, [&](int query, int key) {
        return dropout.keeps(head, query, key) == other.keeps(0, query, key);
      });
    }
  }
}

}  // namespace
}  // namespace attnbench::kernels
