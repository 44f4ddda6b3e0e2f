#include "geometry/pattern.hpp"

#include <gtest/gtest.h>

#include "random_mask.hpp"

namespace attnbench::kernels {
namespace {

// Enough for dead blocks on both sides of a live one.
constexpr int kLongest = 4 * kMaskBlock;

// Some rows within one row of the block mask.
Range random_rows(Dice& dice, int rows) {
  const int first = dice.between(0, rows - 1);
  return {first, smaller(first + dice.between(1, 16), smaller(rows, round_up(first + 1, kMaskBlock)))};
}

TEST(Pattern, FindsATokensSequenceAmongEmptyOnes) {
  const Mask mask{.seq = 7, .seq_kv = 7, .starts = {0, 0, 3, 3, 3, 4, 7, 7}};
  const int begin[] = {0, 0, 0, 3, 4, 4, 4};
  const int end[] = {3, 3, 3, 4, 7, 7, 7};
  for (int token = 0; token < mask.seq; ++token) {
    EXPECT_EQ(mask.pattern().sequence_of(token).begin, begin[token]) << token;
    EXPECT_EQ(mask.pattern().sequence_of(token).end, end[token]) << token;
  }
}

TEST(Pattern, ShowsTheVisiblePairsInBothOrientations) {
  for (int seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const Mask mask = random_pattern(dice, kLongest);
    const Pattern pattern = mask.pattern();
    for (const int row : {0, dice.between(0, mask.rows() - 1), mask.rows() - 1}) {
      SCOPED_TRACE(testing::Message() << mask.describe() << ", row " << row);
      const Range seen = pattern.seen_by(row);
      for (int column = -1; column <= mask.columns(); ++column) {
        ASSERT_EQ(seen.holds(column), mask.in_reach(row, column)) << column;
        if (!seen.holds(column)) continue;
        ASSERT_EQ(pattern.live(row, column), mask.block_shows(row, column)) << column;
        ASSERT_EQ(pattern.live(row, column) && pattern.pairs.shows(row, column), mask.visible(row, column))
            << column;
      }
    }
  }
}

TEST(Pattern, SpansTheLiveColumnsThatAnyRowReaches) {
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Mask mask = random_pattern(dice, kLongest);
    const Range rows = random_rows(dice, mask.rows());
    Range span{mask.columns(), 0};
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = 0; column < mask.columns(); ++column) {
        if (!mask.in_reach(row, column) || !mask.block_shows(row, column)) continue;
        span = {smaller(span.begin, column), larger(span.end, column + 1)};
      }
    }
    SCOPED_TRACE(testing::Message() << mask.describe() << ", rows " << rows.begin << " to " << rows.end);
    const Range seen = mask.pattern().seen_by_any(rows);
    ASSERT_EQ(seen.size(), span.size());
    ASSERT_TRUE(span.empty() || seen.begin == span.begin);
  }
}

TEST(Pattern, KnowsWhatAllRowsSeeUnlessPairsAreMasked) {
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Mask mask = random_pattern(dice, kLongest);
    const Range rows = random_rows(dice, mask.rows());
    SCOPED_TRACE(testing::Message() << mask.describe() << ", rows " << rows.begin << " to " << rows.end);
    const Range seen = mask.pattern().seen_by_all(rows);
    for (int column = -1; column <= mask.columns(); ++column) {
      bool all = mask.pairs.empty();
      for (int row = rows.begin; row < rows.end; ++row) all = all && mask.in_reach(row, column);
      ASSERT_EQ(seen.holds(column), all) << column;
    }
  }
}

TEST(Pattern, IsPlainOnlyWithNothingSet) {
  const Band band = make_band(1, 1, true, 0, 0);
  const int32_t starts[] = {0, 1};
  const uint8_t shown = 1;
  EXPECT_TRUE(make_pattern(band, {}).plain());
  EXPECT_TRUE(make_pattern(band, {.dropout_seed = 7}).plain());
  EXPECT_FALSE(make_pattern(band, {.sequence_starts = starts, .sequences = 1}).plain());
  EXPECT_FALSE(make_pattern(band, {.block_mask = &shown}).plain());
  EXPECT_FALSE(make_pattern(band, {.mask = &shown}).plain());
  EXPECT_FALSE(make_pattern(band, {.dropout = 0.1}).transposed().plain());
}

}  // namespace
}  // namespace attnbench::kernels
