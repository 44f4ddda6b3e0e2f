#include "plugins/cudnn/batch.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

namespace attnbench::cudnn {
namespace {

bool problem_shows(const Attention& problem, int64_t query, int64_t key) {
  const int64_t diagonal =
      query + (problem.causal_align == CausalAlign::kBottomRight ? problem.seq_kv - problem.seq : 0);
  return (!problem.causal || key <= diagonal) &&
         (problem.window == 0 || std::abs(key - diagonal) < problem.window);
}

bool band_shows(const Band& band, const Attention& problem, int64_t query, int64_t key) {
  const int64_t diagonal = query + (band.bottom_right ? problem.seq_kv - problem.seq : 0);
  return (!band.left || key > diagonal - *band.left) && (!band.right || key <= diagonal + *band.right);
}

TEST(CudnnBand, ShowsExactlyTheKeysThatTheProblemShows) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int32_t>(random() % static_cast<unsigned>(end)); };
  for (int trial = 0; trial < 3000; ++trial) {
    const Attention problem{.seq = 1 + below(7),
                            .seq_kv = 1 + below(7),
                            .causal = below(2) == 1,
                            .causal_align = static_cast<CausalAlign>(below(2)),
                            .window = below(16)};
    const Band band = band_of(problem);
    for (int64_t query = 0; query < problem.seq; ++query) {
      for (int64_t key = 0; key < problem.seq_kv; ++key) {
        ASSERT_EQ(band_shows(band, problem, query, key), problem_shows(problem, query, key))
            << "trial " << trial;
      }
    }
  }
}

TEST(CudnnBand, CausalDecodeNeedsNoMask) {
  const Band band = band_of({.seq = 1, .seq_kv = 4096, .causal = true});
  EXPECT_FALSE(band.left || band.right || band.bottom_right);
}

TEST(CudnnBand, SquareCausalIsThePlainTopLeftMask) {
  const Band band = band_of({.seq = 512, .seq_kv = 512, .causal = true, .window = 512});
  EXPECT_EQ(band.right, 0);
  EXPECT_FALSE(band.left || band.bottom_right);
}

TEST(CudnnBatch, OneBandServesRequestsOfAnyLengths) {
  std::mt19937 random(2);
  const auto below = [&](int end) { return static_cast<int32_t>(random() % static_cast<unsigned>(end)); };
  for (int trial = 0; trial < 2000; ++trial) {
    const Attention problem{
        .causal = below(2) == 1, .causal_align = static_cast<CausalAlign>(below(2)), .window = below(12)};
    std::vector<int32_t> queries = {0};
    std::vector<int32_t> keys = {0};
    for (int request = 0; request < 3; ++request) {
      const int32_t count = 1 + below(4);
      queries.push_back(queries.back() + count);
      keys.push_back(keys.back() + count + below(5));
    }
    const Sequences requests(queries, keys);
    const Band band = packed_batch(problem, requests, true).band;
    for (int64_t request = 0; request < requests.size(); ++request) {
      const Attention own = alone(problem, requests[request]);
      for (int64_t pair = 0; pair < own.seq * own.seq_kv; ++pair) {
        ASSERT_EQ(band_shows(band, own, pair % own.seq, pair / own.seq),
                  problem_shows(own, pair % own.seq, pair / own.seq))
            << "trial " << trial;
      }
    }
  }
}

TEST(CudnnBatch, DecodesNeedNoMaskAndInPagesNoOffsets) {
  const std::vector<int32_t> queries = {0, 1, 2};
  const std::vector<int32_t> keys = {0, 30, 100};
  const Batch paged = packed_batch({.causal = true, .page_size = 16}, {queries, keys}, true);
  EXPECT_FALSE(paged.band.right || paged.queries.is_ragged || paged.keys.is_ragged);
  EXPECT_TRUE(paged.needs_lengths);
  EXPECT_EQ(paged.keys.lengths, (std::vector{30, 70}));
  const Batch contiguous = packed_batch({.causal = true}, {queries, keys}, true);
  EXPECT_TRUE(contiguous.queries.is_ragged && contiguous.keys.is_ragged);
}

TEST(CudnnBatch, OnlyAPageTableKeepsEmptySequences) {
  const std::vector<int32_t> starts = {0, 8, 8, 16};
  EXPECT_FALSE(packed_batch({}, {starts, {}}, true).needs_lengths);
  EXPECT_EQ(packed_batch({}, {starts, {}}, false).queries.lengths, (std::vector{8, 8}));
  EXPECT_EQ(packed_batch({.page_size = 4}, {starts, {}}, true).queries.lengths, (std::vector{8, 0, 8}));
}

TEST(CudnnBatch, ATableRepeatsEachSequencesLastPage) {
  std::vector<int32_t> table = {4, 0, 0, 0, 0, 0, 2, 5, 0, 3, 6, 1};
  repeat_last_pages(table, {.lengths = {16, 0, 17, 48}}, 16);
  EXPECT_EQ(table, (std::vector{4, 4, 4, 0, 0, 0, 2, 5, 5, 3, 6, 1}));
}

}  // namespace
}  // namespace attnbench::cudnn
