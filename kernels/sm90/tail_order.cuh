// Puts the tiles of a launch's last lanes longest first, when only the device knows how long they are.
#pragma once

#include "common/element.cuh"
#include "geometry/tile_schedule.hpp"

namespace attnbench::kernels::sm90 {

// Every block's scheduler warp works out the same order for itself. The schedule has no splits.
class TailOrder {
 public:
  static __device__ __forceinline__ bool moves(const TileSchedule& schedule, int index) {
    return index >= schedule.first_in_tail() && schedule.tiles > gridDim.x &&
           schedule.lane_tiles.value() <= kMostRanks;
  }

  // By a whole warp. Each pass takes the longest tiles left, and those within an eighth of them.
  template <typename Sight>
  __device__ __forceinline__ void sort(const TileSchedule& schedule, const Sight& sight, int block_width,
                                       int lane) {
    const int ranks = schedule.lane_tiles.value();
    int longest = 0;
#pragma unroll 1
    for (int rank = lane; rank < ranks; rank += kWarpThreads) {
      const int index = schedule.first_in_tail() + rank * schedule.tail_lanes.value();
      blocks_[rank] = smaller(schedule.tile(index, block_width, sight).blocks, 0xFFFF);
      longest = larger<int>(longest, blocks_[rank]);
    }
    for (int placed = 0; placed < ranks;) {
      longest = __reduce_max_sync(kAllLanes, longest);
      const Range taken{longest - longest / 8, longest + 1};
      longest = 0;
#pragma unroll 1
      for (int rank = lane; rank - lane < ranks; rank += kWarpThreads) {
        const int blocks = rank < ranks ? blocks_[rank] : 0;
        const uint32_t takers = __ballot_sync(kAllLanes, taken.holds(blocks));
        if (taken.holds(blocks)) rank_[placed + __popc(takers & ((1U << lane) - 1))] = rank;
        placed += __popc(takers);
        if (blocks < taken.begin) longest = larger(longest, blocks);
      }
    }
    __syncwarp();
  }

  // The tile to run in place of tile `index`.
  __device__ __forceinline__ int substitute(const TileSchedule& schedule, int index) const {
    const int place = schedule.tail_lanes.quotient(index - schedule.first_in_tail());
    return index + (rank_[place] - place) * schedule.tail_lanes.value();
  }

 private:
  static constexpr int kMostRanks = 512;

  uint16_t blocks_[kMostRanks];
  uint16_t rank_[kMostRanks];
};

}  // namespace attnbench::kernels::sm90
