// The tiles of a serving batch against a per-element oracle, and how the batch is split.
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <numeric>
#include <vector>

#include "problem/sequences.hpp"
#include "random_mask.hpp"
#include "serving/balance.hpp"

namespace attnbench::kernels::serving {
namespace {

struct Lengths {
  int queries;
  int keys;
};

class Batch {
 public:
  Batch(const Attention& attention, const std::vector<Lengths>& requests) : problem{attention} {
    for (const Lengths& request : requests) {
      query_starts_.push_back(query_starts_.back() + request.queries);
      key_starts_.push_back(key_starts_.back() + request.keys);
      lengths_.push_back(request.keys);
    }
    problem.sequences = std::ssize(requests);
    problem.seq = std::max(query_starts_.back(), 1);
    problem.seq_kv = std::max(key_starts_.back(), 1);
    problem.sequence_starts = query_starts_.data();
    problem.kv_sequence_starts = key_starts_.data();
    if (is_paged(problem)) problem.page_table = {.width = problem.seq_kv, .lengths = lengths_.data()};
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  // As the references count them: from the batch's first key, or in pages from the request's.
  [[nodiscard]] Range seen_by(int request, int token) const {
    const KeyRange keys = keys_in_reach(problem, Sequences(query_starts_, key_starts_), token);
    return Range{static_cast<int>(keys.begin), static_cast<int>(keys.end)}.shifted(
        is_paged(problem) ? -key_starts_[request] : 0);
  }

  Problem problem;

 private:
  std::vector<int32_t> query_starts_{0};
  std::vector<int32_t> key_starts_{0};
  std::vector<int32_t> lengths_;
};

// The keys that each (head, token) is given, in the order of the splits.
using Visits = std::map<std::pair<int, int>, std::vector<int>>;

void visit_row(const Tiler& tiler, const RequestTile& tile, int group, int index, std::vector<int>& keys) {
  const int width = tiler.shape.block_keys;
  const Share share = tiler.share(tile, group, width);
  for (int block = share.blocks.begin; block < share.blocks.end; ++block) {
    const int first = tile.first_column(block, width);
    const Range visible =
        share.unmasked.holds(block) ? Range{0, width} : tiler.visible(tile, group, index, first);
    for (int key = larger(visible.begin, 0); key < smaller(visible.end, width); ++key)
      keys.push_back(first + key);
  }
}

std::vector<RequestTile> tiles_of(const Tiler& tiler, int index, int splits) {
  const RequestPlan plan{splits, 0, 1 << index % 3};
  const Request request = tiler.requests[index];
  std::vector<RequestTile> tiles;
  for (int ticket = 0; ticket < tiler.tiles(request, splits) * plan.tickets_a_tile; ++ticket) {
    const int place = plan.tile_started_by(ticket);
    if (place < 0) continue;
    RequestTile tile{tiler.tile(request, splits, place, tiler.shape.block_keys), plan, request, index};
    tile.alone = tiler.has_one_group(request, tile);
    tiler.hand_to(tile, place % tiler.shape.groups);
    int busy_groups = 0;
    for (int group = 0; group < tiler.shape.groups; ++group)
      busy_groups += tiler.tokens(tile, group).empty() ? 0 : 1;
    EXPECT_EQ(tile.alone, busy_groups == 1);
    tiles.push_back(tile);
  }
  return tiles;
}

Visits visit_request(const Tiler& tiler, int group_rows, int request, int splits) {
  Visits visits;
  std::map<int, int> slots;
  for (const RequestTile& tile : tiles_of(tiler, request, splits)) {
    EXPECT_EQ(tile.columns.begin & ~tiler.shape.column_mask, 0);
    for (int index = 0; index < tiler.shape.groups * group_rows; ++index) {
      const TileRow row = tiler.row(tile, index / group_rows, index % group_rows);
      EXPECT_EQ(row.head / tiler.heads_a_kv_head, tile.kv_head);
      if (!row.exists) continue;
      EXPECT_EQ(++slots[tiler.slot(tile, row)], 1);
      visit_row(tiler, tile, index / group_rows, index % group_rows, visits[{row.head, row.token}]);
    }
  }
  EXPECT_EQ(std::ssize(slots), tiler.requests[request].tokens.size() * tiler.heads * splits);
  EXPECT_TRUE(slots.empty() || slots.rbegin()->first == std::ssize(slots) - 1);
  return visits;
}

Attention random_attention(Dice& dice) {
  const int kv_heads = dice.between(1, 3);
  return {.heads = int64_t{kv_heads} * dice.among({1, 2, 3, 5, 11}),
          .kv_heads = kv_heads,
          .causal = !dice.one_in(4),
          .causal_align = dice.one_in(4) ? CausalAlign::kTopLeft : CausalAlign::kBottomRight,
          .window = dice.among({0, 0, 1, 9}),
          .chunk = dice.among({0, 0, 5, 16}),
          .page_size = dice.among({0, 4})};
}

TEST(ServingTiles, EveryRowGetsEachOfItsKeysOnce) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::vector<Lengths> requests(dice.between(1, 4));
    for (Lengths& request : requests) request = {dice.among({0, 1, 1, 3, 25}), dice.between(0, 50)};
    const Batch batch(random_attention(dice), requests);
    const int group_rows = dice.among({4, 8});
    const Tiler tiler = make_tiler(batch.problem, dice.between(1, 3), group_rows, dice.among({4, 12}),
                                   is_paged(batch.problem) ? 4 : 1, dice.between(1, 9));
    for (int request = 0; request < tiler.requests.count; ++request) {
      for (auto& [row, keys] : visit_request(tiler, group_rows, request, dice.among({1, 1, 2, 7}))) {
        const Range seen = batch.seen_by(request, row.second);
        std::vector<int> expected(seen.size());
        std::iota(expected.begin(), expected.end(), seen.begin);
        ASSERT_EQ(keys, expected) << "request " << request << ", token " << row.second;
      }
    }
  }
}

TEST(ServingTiles, ALengthIsCutToItsPageTable) {
  const std::array<int32_t, 3> lengths{-5, 33, INT32_MAX};
  Problem problem{{.batch = 3, .page_size = 16}};
  problem.page_table = {.width = 2, .lengths = lengths.data()};
  const Requests requests = requests_of(problem);
  EXPECT_EQ(requests[0].keys.end, 0);
  EXPECT_EQ(requests[1].keys.end, 32);
  EXPECT_EQ(requests[2].keys.end, 32);
}

constexpr Costs kHopper{
    .ctas = 132, .memory_block = 1.9F, .saturating = 0.6F, .tile = 1.25F, .split = 2, .least_split = 2};

struct Spread {
  std::vector<int> splits;
  std::vector<int> tickets_a_tile;
  int arithmetic_ctas;
};

Spread spread_of(const std::vector<Lengths>& requests) {
  const Batch batch({.heads = 32, .kv_heads = 8, .causal = true, .page_size = 16}, requests);
  const Tiler tiler = make_tiler(batch.problem, 2, 64, 128, 16, 132);
  Loads all{};
  for (int i = 0; i < tiler.requests.count; ++i)
    all.add(tiler.bound(tiler.requests[i]), measure(tiler, tiler.requests[i], 128));
  const Balance balance(kHopper, all);
  Spread spread{.arithmetic_ctas = balance.arithmetic_ctas()};
  std::array<float, kBounds> left{};
  for (int i = 0; i < tiler.requests.count; ++i) {
    const Request request = tiler.requests[i];
    const Bound bound = tiler.bound(request);
    const Load own = measure(tiler, request, 128);
    const auto longest = static_cast<float>(own.longest);
    left.at(bound) += static_cast<float>(own.blocks);
    spread.splits.push_back(balance.splits(bound, longest, left.at(bound), tiler.fill(request)));
    spread.tickets_a_tile.push_back(balance.tickets_a_tile(longest, left.at(bound)));
  }
  return spread;
}

TEST(ServingBalance, OneLongDecodeFillsTheCard) {
  const Spread spread = spread_of({{1, 131072}});
  EXPECT_GE(8 * spread.splits[0], 128);
  EXPECT_EQ(spread.arithmetic_ctas, 0);
}

TEST(ServingBalance, ALongDecodeAmongShortOnesIsSplitWhereverItStands) {
  for (const int place : {0, 30, 60}) {
    std::vector<Lengths> requests(61, {1, 1024});
    requests[place] = {1, 65536};
    const int keys_a_cta = (60 * 1024 + 65536) * 8 / 132;
    EXPECT_LE(65536 / spread_of(requests).splits[place], keys_a_cta * 1.1) << place;
  }
}

TEST(ServingBalance, EqualDecodesJustPastAWaveSplitOnlyTheirLastRequests) {
  const Spread spread = spread_of(std::vector<Lengths>(68, {1, 4096}));
  EXPECT_EQ(spread.splits.back(), 1);
  EXPECT_GT(spread.splits.front(), 1);
  EXPECT_EQ(spread_of(std::vector<Lengths>(66, {1, 4096})).splits, std::vector(66, 1));
}

TEST(ServingBalance, TheSplitsFitTheirSlots) {
  for (int seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    std::vector<Lengths> requests(dice.among({1, 3, 16, 64, 300}));
    const int queries = dice.among({1, 4, 32, 200});
    for (Lengths& request : requests)
      request = {dice.one_in(5) ? dice.among({0, 1, 32, 600}) : queries,
                 dice.between(600, 1024 << dice.between(0, 7))};
    const Spread spread = spread_of(requests);
    int slots = 0;
    for (size_t i = 0; i < requests.size(); ++i)
      slots += spread.splits[i] > 1 ? spread.splits[i] * requests[i].queries * 32 : 0;
    ASSERT_LE(slots, kSlotWaves * 132 * 128) << seed;
  }
}

TEST(ServingBalance, ShortTilesAreDrawnTogetherUntilTheQueueRunsOut) {
  for (const Lengths lengths : {Lengths{1, 64}, Lengths{128, 128}}) {
    const Spread spread = spread_of(std::vector(500, lengths));
    EXPECT_EQ(spread.tickets_a_tile.back(), 1);
    EXPECT_EQ(spread.tickets_a_tile.front(), kDrawTickets);
  }
  EXPECT_EQ(spread_of(std::vector<Lengths>(500, {1, 2048})).tickets_a_tile, std::vector(500, kDrawTickets));
}

TEST(ServingBalance, PrefillsThatFillTheCardStayWhole) {
  const Spread spread = spread_of(std::vector<Lengths>(4, {2048, 2048}));
  EXPECT_EQ(spread.splits, std::vector(4, 1));
  EXPECT_EQ(spread.arithmetic_ctas, 132);
}

TEST(ServingBalance, TheLongTilesOfAChunkAmongDecodesRunInWholeWaves) {
  for (const int queries : {128, 300, 512, 700}) {
    std::vector<Lengths> requests(9, {1, 8192});
    requests[0] = {queries, 16384};
    const Spread spread = spread_of(requests);
    const int tiles = ceil_div(queries, 32) * 8 * spread.splits[0];
    const int places = round_up(tiles, spread.arithmetic_ctas);
    EXPECT_GE(tiles, 0.85 * places) << queries;
  }
}

TEST(ServingBalance, AMixedBatchKeepsEnoughCtasStreaming) {
  std::vector<Lengths> requests(34, {1, 8192});
  requests[0] = requests[1] = {512, 4096};
  const Spread spread = spread_of(requests);
  EXPECT_GT(spread.arithmetic_ctas, 20);
  EXPECT_LE(spread.arithmetic_ctas, (1 - kHopper.saturating) * kHopper.ctas);
}

}  // namespace
}  // namespace attnbench::kernels::serving
