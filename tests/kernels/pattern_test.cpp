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
    EXPECT_EQ(mask.pattern().seen_by(token).begin, begin[token]) << token;
    EXPECT_EQ(mask.pattern().seen_by(token).end, end[token]) << token;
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
    if (mask.key_starts.empty() && mask.bounds.empty() && mask.chunk == 0) {
      ASSERT_EQ(seen.size(), span.size());
      ASSERT_TRUE(span.empty() || seen.begin == span.begin);
    } else {  // a row that sees nothing may stand at either end of its sequence's keys
      ASSERT_TRUE(span.empty() || (seen.begin <= span.begin && span.end <= seen.end));
    }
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

TEST(Pattern, GivesEachSequenceItsOwnDiagonal) {
  Mask mask{.seq = 3, .seq_kv = 9, .causal = true, .starts = {0, 2, 3}, .key_starts = {0, 5, 9}};
  const auto ends = [&] {
    const Pattern pattern = mask.pattern();
    return std::vector{pattern.seen_by(0).end, pattern.seen_by(1).end, pattern.seen_by(2).end};
  };
  EXPECT_EQ(ends(), (std::vector{4, 5, 9}));
  mask.top_left = true;
  EXPECT_EQ(ends(), (std::vector{1, 2, 6}));
}

TEST(Pattern, EachBatchEntryHasItsOwnBoundsWhateverTheirValues) {
  const int32_t starts[] = {2, -5, 9, 0};
  const int32_t ends[] = {6, 99, 4, -1};
  const Segments segments{.bounds = {starts, ends}, .sequences = 1};
  const Band causal{.rows = 1, .columns = 8, .low = -9, .high = 8};
  const auto seen = [&](int batch) {
    const Range range = segments.search(causal, batch, 0);
    return std::pair(range.begin, range.end);
  };
  EXPECT_EQ(seen(0), std::pair(2, 6));
  EXPECT_EQ(seen(1), std::pair(0, 8));
  EXPECT_EQ(seen(2), std::pair(4, 4));
  EXPECT_EQ(seen(3), std::pair(0, 0));
}

TEST(Pattern, HasFeaturesOnlyForMasksAndDropout) {
  const int32_t starts[] = {0, 1};
  const uint8_t shown = 1;
  Problem problem;
  problem.dropout_seed = 7;
  problem.sequence_starts = starts;
  problem.sequences = 1;
  EXPECT_EQ(pattern_of(problem).features(), 0U);
  problem.block_mask = &shown;
  EXPECT_EQ(pattern_of(problem).features(), kBlockMask);
  problem.mask = &shown;
  EXPECT_EQ(pattern_of(problem).features(), kEveryMask);
  problem.dropout = 0.1;
  EXPECT_EQ(pattern_of(problem).transposed().features(), kEveryPattern);
}

}  // namespace
}  // namespace attnbench::kernels
