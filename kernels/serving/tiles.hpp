// How a serving kernel cuts each request into tiles. Unlike a packed batch's, a tile holds one request's
// queries, with a KV head's query heads as its rows, and streams only that request's keys.
#pragma once

#include "geometry/requests.hpp"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels::serving {

// What a request's time goes to. Each kind has a queue of tiles, so that both run at once.
enum Bound { kByArithmetic, kByMemory, kBounds };

// A queue is a row of tickets, of which a CTA draws this many at once. It gets the tiles that start there.
inline constexpr int kDrawTickets = 4;

struct alignas(16) RequestPlan {
  int splits;      // of each of its tiles' keys
  int first_slot;  // of its rows' splits, in ForwardOutput::split_o
  // 1, 2 or 4. Short tiles would end before the next is drawn, so they take fewer.
  int tickets_a_tile;

  // Both count within the request; -1 if none starts there.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int tile_started_by(int ticket) const {
    return (ticket & (tickets_a_tile - 1)) == 0 ? ticket >> (tickets_a_tile / 2) : -1;
  }
};

struct RequestTile : Tile {
  RequestPlan plan;
  Request request;
  int index;        // of the request
  bool read_once;   // no other tile streams these keys
  bool alone;       // only one group has rows
  bool few_rows;    // it runs as sm90/few_rows.cuh describes, and no group has a share
  bool leads_draw;  // it is the first of its draw
  float score_scale;
  float value_scale;
};

struct TileShape {
  int groups;
  Divisor group_tokens;  // a group's rows, over the heads in a pack
  Divisor pack;          // row r of a group is token r / pack of head r % pack
  int block_keys;
  int column_mask;  // rounds a tile's first key down
};

struct Tiler {
  Requests requests;
  TileShape shape;
  int heads;
  int heads_a_kv_head;
  Divisor packs_a_kv_head;  // the last may not be full
  Divisor packs;
  Divisor tile_tokens;
  float token_share;  // of a tile
  int section_tiles;  // about how many tiles should run from the longest to the shortest

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int group_tokens() const { return shape.group_tokens.value(); }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int tiles_a_pack(const Request& request) const {
    return tile_tokens.quotient(request.tokens.size() + tile_tokens.value() - 1);
  }

  // Of its tiles for one pack.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int rows(const Request& request) const {
    return request.tokens.size() * shape.pack.value();
  }

  // The share of its tiles' rows that exist, roughly.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE float fill(const Request& request) const {
    return smaller(static_cast<float>(request.tokens.size()) * token_share, 1.F);
  }

  // One tile reads its keys faster than memory brings them; two that share them do not.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Bound bound(const Request& request) const {
    return tiles_a_pack(request) * packs_a_kv_head.value() > 1 ? kByArithmetic : kByMemory;
  }

  // Rank 0 is the last tile, which under a causal mask is the longest. The ragged one comes first.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_token_of_rank(const Request& request, int rank) const {
    if (request.tokens.size() <= tile_tokens.value()) return request.tokens.begin;
    const int end = request.tokens.begin +
                    shape.group_tokens.quotient(request.tokens.size() + group_tokens() - 1) * group_tokens();
    return end - (rank + 1) * tile_tokens.value();
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range keys_of_tile(const Request& request, int first_token) const {
    const Range seen = requests.seen_by_any(request, Range{0, tile_tokens.value()}.shifted(first_token));
    return seen.empty() ? Range{0, 0} : Range{seen.begin & shape.column_mask, seen.end};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int tiles(const Request& request, int splits) const {
    return tiles_a_pack(request) * packs.value() * splits;
  }

  // A kernel gives shape.block_keys as a constant: its first tile waits for this, and a division is long.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Tile tile(const Request& request, int splits, int place,
                                                int block_keys) const {
    const auto [pack, split, rank] =
        bound(request) == kByMemory ? in_order(place) : in_sections(tiles_a_pack(request), splits, place);
    Tile result{};
    result.batch = request.batch;
    result.split = split;
    result.kv_head = packs_a_kv_head.quotient(pack);
    result.head = result.kv_head * heads_a_kv_head + packs_a_kv_head.remainder(pack) * shape.pack.value();
    result.first_token = first_token_of_rank(request, rank);
    result.take_split(keys_of_tile(request, result.first_token), block_keys, splits,
                      [&](int blocks) { return splits == 1 ? blocks : quotient(blocks, splits); });
    return result;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool has_one_group(const Request& request, const Tile& of) const {
    return Range{0, tile_tokens.value()}.shifted(of.first_token).within(request.tokens).size() <=
           group_tokens();
  }

  // Gives the rows of a request that fits one group to another than the first.
  ATTNBENCH_HOST_DEVICE void hand_to(RequestTile& tile, int group) const {
    if (tile.request.tokens.size() <= group_tokens()) tile.first_token -= group * group_tokens();
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_token(const Tile& of, int group) const {
    return of.first_token + group * group_tokens();
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range tokens(const RequestTile& of, int group) const {
    return Range{0, group_tokens()}.shifted(first_token(of, group)).within(of.request.tokens);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Share share(const RequestTile& of, int group, int block_keys) const {
    const Range own = tokens(of, group);
    if (own.empty()) return {};
    return of.share(requests.seen_by_any(of.request, own), requests.seen_by_all(of.request, own), block_keys);
  }

  // A row that does not exist still has a head that does.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE TileRow row(const RequestTile& of, int group, int index) const {
    const int step = shape.pack.quotient(index);
    const int token = first_token(of, group) + step;
    const int head = of.head + shape.pack.remainder(index);
    const int last_head = (of.kv_head + 1) * heads_a_kv_head - 1;
    return {smaller(head, last_head), token,
            step < group_tokens() && head <= last_head && of.request.tokens.holds(token)};
  }

  // What a row sees of the block that starts at `first_key`, counted from there.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range visible(const RequestTile& of, int group, int index,
                                                    int first_key) const {
    const int token = first_token(of, group) + shape.pack.quotient(index);
    return requests.seen_by(of.request, token).within(of.columns).shifted(-first_key);
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int slot(const RequestTile& of, TileRow at) const {
    return of.plan.first_slot + ((at.token - of.request.tokens.begin) * heads + at.head) * of.plan.splits +
           of.split;
  }

 private:
  struct Position {
    int pack;
    int split;
    int rank;
  };

  // Without signs it takes fewer instructions, for which a CTA's first tile waits.
  static ATTNBENCH_HOST_DEVICE int quotient(int number, int divisor) {
    return static_cast<int>(static_cast<unsigned>(number) / static_cast<unsigned>(divisor));
  }

  // The pack varies fastest, so that neighbouring heads read whole pages of memory together.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Position in_order(int place) const {
    return {packs.remainder(place), packs.quotient(place), 0};
  }

  // Packs run a section at a time, which keeps their keys in L2. Within a section the longest tiles come
  // first.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Position in_sections(int ranks, int splits, int place) const {
    const int a_pack = ranks * splits;
    const int section = smaller(quotient(section_tiles + a_pack - 1, a_pack), packs.value());
    const int odd = packs.value() - quotient(packs.value(), section) * section;  // these run first
    const bool in_odd = place < odd * a_pack;
    const int first_pack = in_odd ? 0 : odd + quotient(place - odd * a_pack, a_pack * section) * section;
    const int width = in_odd ? odd : section;
    const int in_section = place - first_pack * a_pack;
    const int of_pack = quotient(in_section, width);
    const int rank = splits == 1 ? of_pack : quotient(of_pack, splits);
    return {first_pack + in_section - of_pack * width, of_pack - rank * splits, rank};
  }
};

// How many of a KV head's query heads share a group's rows. A decode reads its keys once for every pack, so
// the fewest packs win, unless more of them fill the rows of long requests much better.
constexpr int choose_pack(const Problem& problem, int groups, int group_rows) {
  const int64_t mean_tokens = ceil_div(problem.seq, larger<int64_t>(problem.sequences, 1));
  const auto tiles = [&](int64_t pack) {
    return ceil_div(problem.group(), pack) * ceil_div(mean_tokens, groups * (group_rows / pack));
  };
  const int64_t fewest_packs = ceil_div<int64_t>(problem.group(), group_rows);
  int64_t best = ceil_div(problem.group(), fewest_packs);
  for (int64_t packs = fewest_packs + 1; packs <= fewest_packs + 2; ++packs) {
    const int64_t pack = ceil_div(problem.group(), packs);
    if (8 * tiles(pack) < 7 * tiles(best)) best = pack;
  }
  return static_cast<int>(best);
}

// `key_alignment` is a power of two.
constexpr Tiler make_tiler(const Problem& problem, int groups, int group_rows, int block_keys,
                           int key_alignment, int ctas) {
  const int pack = choose_pack(problem, groups, group_rows);
  const auto group = static_cast<int>(problem.group());
  const int packs_a_kv_head = ceil_div(group, pack);
  const int tile_tokens = groups * (group_rows / pack);
  return {.requests = requests_of(problem),
          .shape = {groups, Divisor(group_rows / pack), Divisor(pack), block_keys, -key_alignment},
          .heads = static_cast<int>(problem.heads),
          .heads_a_kv_head = group,
          .packs_a_kv_head = Divisor(packs_a_kv_head),
          .packs = Divisor(static_cast<int>(problem.kv_heads) * packs_a_kv_head),
          .tile_tokens = Divisor(tile_tokens),
          .token_share = 1 / static_cast<float>(tile_tokens),
          .section_tiles = 3 * ctas};
}

}  // namespace attnbench::kernels::serving
