// Hands a persistent CTA's tiles from its scheduler warp to its other warps.
#pragma once

#include "common/element.cuh"
#include "geometry/pattern.hpp"
#include "geometry/tile_schedule.hpp"
#include "ptx/sync.cuh"
#include "sm90/pipeline.cuh"

namespace attnbench::kernels::sm90 {

// Slots have no "empty" barrier. The scheduler is at most kAhead tiles ahead of a ring of kStages that every
// consumer releases, and every tile has a block, so it stays within kStages + 1 + kAhead tiles of each
// reader; a reader looks back one tile.
template <int kShares, int kStages, typename QueuedTile = Tile, int kAhead = 1>
struct TileQueue {
  using Tile = QueuedTile;
  static constexpr int kSlots = kStages + 2 + kAhead < 8 ? 8 : 16;
  static_assert(kSlots > kStages + 2 + kAhead);

  struct Slot {
    Tile tile;
    Share share[kShares];
  };

  Slot slot[kSlots];
  uint64_t full[kSlots];  // one scheduler lane a share arrives

  // By a whole warp.
  __device__ __forceinline__ void init(int lane) {
    if (lane < kSlots) ptx::mbarrier_init(ptx::shared_address(&full[lane]), kShares);
  }

  __device__ __forceinline__ const Slot& wait(Cursor<kSlots> at) const {
    ptx::mbarrier_wait(ptx::shared_address(&full[at.stage()]), at.parity());
    return slot[at.stage()];
  }

  // By TileReader::number.
  __device__ __forceinline__ const Slot& numbered(uint32_t number) const { return slot[number % kSlots]; }

  // The scheduler: a whole warp, whose first lane calls `load` for each tile. It draws the next tile once
  // that returns: late enough to balance the CTAs, and early enough to hide the draw and the next loads.
  template <typename Schedule, typename Load>
  __device__ __forceinline__ void lead(const Schedule& schedule, const Pattern& pattern, unsigned* counter,
                                       int block_width, int lane, Load load) {
    Cursor<kSlots> at;
    for (int index = blockIdx.x;; at.advance()) {
      const bool more = index < schedule.tiles;
      const Tile tile = more ? schedule.tile(index, block_width, pattern) : Tile{};
      if (lane < kShares) {
        if (lane == 0) slot[at.stage()].tile = tile;
        slot[at.stage()].share[lane] = more ? schedule.share(tile, lane, block_width, pattern) : Share{};
        ptx::mbarrier_arrive(ptx::shared_address(&full[at.stage()]));
      }
      if (!more) return;
      if (lane == 0) {
        load(tile);
        // There is one draw a tile, so the last one wraps the counter back to zero.
        index =
            schedule.tiles <= gridDim.x ? schedule.tiles : gridDim.x + atomicInc(counter, schedule.tiles - 1);
      }
      index = uniform(index);
    }
  }

  // Another producer.
  template <typename Load>
  __device__ __forceinline__ void follow(Load load) const {
    for (Cursor<kSlots> at;; at.advance()) {
      const Tile tile = wait(at).tile;
      if (tile.blocks == 0) return;
      load(tile);
    }
  }
};

// By a whole warp: calls `visit` with each tile, in shared memory.
template <typename Queue, typename Visit>
__device__ __forceinline__ void for_each_tile(const Queue& queue, Visit visit) {
  for (Cursor<Queue::kSlots> at;; at.advance()) {
    const typename Queue::Tile& tile = queue.wait(at).tile;
    if (uniform(tile.blocks) == 0) return;
    visit(tile);
  }
}

// A consumer warp's view of the queue, starting at its first tile.
template <typename Queue>
class TileReader {
 public:
  __device__ __forceinline__ TileReader(const Queue& queue, int share) : queue_(queue), share_index_(share) {
    read();
  }

  __device__ __forceinline__ void next() {
    at_.advance();
    read();
  }

  // Stays valid until `next` has been called twice.
  __device__ __forceinline__ const typename Queue::Slot& slot() const { return queue_.slot[at_.stage()]; }
  __device__ __forceinline__ const typename Queue::Tile& tile() const { return slot().tile; }
  __device__ __forceinline__ uint32_t number() const { return at_.count; }  // among the CTA's tiles
  __device__ __forceinline__ int blocks() const { return blocks_; }
  __device__ __forceinline__ Range own() const { return share_.blocks; }
  __device__ __forceinline__ bool unmasked(int block) const { return share_.unmasked.holds(block); }

  // The next block that is not skipped.
  __device__ __forceinline__ int after(int block, int block_width, const Pattern& pattern) {
    if (pattern.blocks.bytes == nullptr) return block + 1;
    // The lanes look at 32 blocks at once, where Tile::next_block would wait for one load after another.
    for (int first = block + 1;; first = surveyed_ + kWarpThreads) {
      if (static_cast<uint32_t>(first - surveyed_) >= kWarpThreads) {
        surveyed_ = first;
        const int own = first + threadIdx.x % kWarpThreads;
        stops_ = __ballot_sync(
            kAllLanes,
            own >= blocks_ || pattern.live(tile().first_token, tile().first_column(own, block_width)));
      }
      const uint32_t ahead = stops_ >> (first - surveyed_);
      if (ahead != 0) return first + __ffs(ahead) - 1;
    }
  }

 private:
  __device__ __forceinline__ void read() {
    const typename Queue::Slot& slot = queue_.wait(at_);
    blocks_ = slot.tile.blocks;
    share_ = slot.share[share_index_];
    surveyed_ = -kWarpThreads;
  }

  const Queue& queue_;
  const int share_index_;
  Cursor<Queue::kSlots> at_;
  int blocks_;
  Share share_;
  int surveyed_;    // the first of 32 blocks
  uint32_t stops_;  // a bit for each of them that is live, or past the end
};

}  // namespace attnbench::kernels::sm90
