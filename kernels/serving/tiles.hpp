// How a serving kernel cuts each request into tiles. Unlike a packed batch's, a tile holds one request's
// queries, with a KV head's query heads as its rows, and streams only that request's keys.
#pragma once

#include "geometry/requests.hpp"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels::serving {

// What a request's time goes to. Each kind has a queue of tiles, so that both run at once.
enum Bound { kByArithmetic, kByMemory, kBounds };

struct RequestPlan {
  int splits;      // of each of its tiles' keys
  int first_slot;  // of its rows' splits, in ForwardOutput::split_o
  // A power of two. Short tiles would end before the next is drawn, so one draw gives this many KV heads in
  // turn.
  int run = 1;
};

struct RequestTile : Tile {
  Request request;
  RequestPlan plan;
  int index;       // of the request
  bool read_once;  // no other tile streams these keys
  float score_scale;
  float value_scale;
};

struct TileShape {
  int groups;
  int group_tokens;  // a group's rows, over the heads in a pack
  Divisor pack;      // row r of a group is token r / pack of head r % pack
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
  int section_tiles;  // about how many tiles should run from the longest to the shortest

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int tiles_a_pack(const Request& request) const {
    return tile_tokens.quotient(request.tokens.size() + tile_tokens.value() - 1);
  }

  // The share of its tiles' rows that exist, roughly.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE float fill(const Request& request) const {
    return smaller(static_cast<float>(request.tokens.size()) / static_cast<float>(tile_tokens.value()), 1.F);
  }

  // One tile reads its keys faster than memory brings them; two that share them do not.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Bound bound(const Request& request) const {
    return tiles_a_pack(request) * packs_a_kv_head.value() > 1 ? kByArithmetic : kByMemory;
  }

  // Rank 0 is the last tile, which under a causal mask is the longest. The ragged one comes first.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_token_of_rank(const Request& request, int rank) const {
    if (request.tokens.size() <= tile_tokens.value()) return request.tokens.begin;
    const int end = request.tokens.begin + round_up(request.tokens.size(), shape.group_tokens);
    return end - (rank + 1) * tile_tokens.value();
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range keys_of_rank(const Request& request, int rank) const {
    const Range tokens = Range{0, tile_tokens.value()}.shifted(first_token_of_rank(request, rank));
    const Range seen = requests.seen_by_any(request, tokens);
    return seen.empty() ? Range{0, 0} : Range{seen.begin & shape.column_mask, seen.end};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int draws(const Request& request, RequestPlan plan) const {
    return tiles_a_pack(request) * ceil_div(packs.value(), plan.run) * plan.splits;
  }

  // The tile of the request's draw number `place`. A kernel gives shape.block_keys as a constant: its first
  // draw waits for its code to come from memory, and a division is long.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE RequestTile tile(int index, RequestPlan plan, int place,
                                                       int block_keys) const {
    RequestTile result{};
    result.request = requests[index];
    result.plan = plan;
    result.index = index;
    result.read_once = bound(result.request) == kByMemory;
    result.batch = result.request.batch;

    const auto [pack, split, rank] = __builtin_expect(result.read_once, 1)
                                         ? in_order(place * plan.run)
                                         : in_sections(tiles_a_pack(result.request), plan.splits, place);
    result.split = split;
    result.kv_head = packs_a_kv_head.quotient(pack);
    result.head = result.kv_head * heads_a_kv_head + packs_a_kv_head.remainder(pack) * shape.pack.value();
    result.first_token = first_token_of_rank(result.request, rank);
    result.take_split(keys_of_rank(result.request, rank), block_keys, plan.splits,
                      [&](int blocks) { return blocks / plan.splits; });
    return result;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool run_goes_on(const RequestTile& tile) const {
    return ((tile.kv_head + 1) & (tile.plan.run - 1)) != 0 && tile.kv_head + 1 < packs.value();
  }

  // Only a request with one tile for each KV head has runs, so nothing else changes.
  ATTNBENCH_HOST_DEVICE void go_on(RequestTile& tile) const {
    ++tile.kv_head;
    tile.head += heads_a_kv_head;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int first_token(const Tile& of, int group) const {
    return of.first_token + group * shape.group_tokens;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range tokens(const RequestTile& of, int group) const {
    return Range{0, shape.group_tokens}.shifted(first_token(of, group)).within(of.request.tokens);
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
            step < shape.group_tokens && head <= last_head && of.request.tokens.holds(token)};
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

  // The pack varies fastest, so that neighbouring heads read whole pages of memory together.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Position in_order(int place) const {
    return {packs.remainder(place), packs.quotient(place), 0};
  }

  // Packs run a section at a time, which keeps their keys in L2. Within a section the longest tiles come
  // first.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Position in_sections(int ranks, int splits, int place) const {
    const int a_pack = ranks * splits;
    const int section = smaller(ceil_div(section_tiles, a_pack), packs.value());
    const int odd = packs.value() % section;  // these run first
    const bool in_odd = place < odd * a_pack;
    const int first_pack = in_odd ? 0 : odd + (place / a_pack - odd) / section * section;
    const int width = in_odd ? odd : section;
    const int in_section = place - first_pack * a_pack;
    return {first_pack + in_section % width, in_section / width % splits, in_section / width / splits};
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
  return {.requests = requests_of(problem),
          .shape = {groups, group_rows / pack, Divisor(pack), block_keys, -key_alignment},
          .heads = static_cast<int>(problem.heads),
          .heads_a_kv_head = group,
          .packs_a_kv_head = Divisor(packs_a_kv_head),
          .packs = Divisor(static_cast<int>(problem.kv_heads) * packs_a_kv_head),
          .tile_tokens = Divisor(groups * (group_rows / pack)),
          .section_tiles = 3 * ctas};
}

}  // namespace attnbench::kernels::serving
