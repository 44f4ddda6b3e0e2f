// How a CTA finds its next tile in a serving batch's schedule.
#pragma once

#include "common/element.cuh"
#include "serving/schedule.hpp"

namespace attnbench::kernels::serving {

struct Place {
  int request;
  int before_end;  // how many of the request's items follow it
};

// By a whole warp, which looks at 32 of the running totals at once. `item` is below the last of them.
__device__ __forceinline__ Place find_place(const int* ends, int count, int item, int lane) {
  int first = 0;
  while (true) {
    const int stride = ceil_div(count, kWarpThreads);
    const int end = __ldcg(ends + first + min((lane + 1) * stride, count) - 1);
    const int part = __ffs(__ballot_sync(kAllLanes, end > item)) - 1;
    first += part * stride;
    if (stride == 1) return {first, __shfl_sync(kAllLanes, end, part) - 1 - item};
    count = min(stride, count - part * stride);
  }
}

__device__ __forceinline__ RequestPlan plan_of(const Schedule& schedule, int request) {
  return {__ldcg(&schedule.plans[request].splits), __ldcg(&schedule.plans[request].first_slot)};
}

// By a whole warp, once the schedule's kernel has ended.
class Drawer {
 public:
  __device__ __forceinline__ Drawer(const Queues* queues, int cta) {
    const int arithmetic_ctas = __ldcg(&queues->arithmetic_ctas);
    turn_ = cta < arithmetic_ctas ? kByArithmetic : kByMemory;
    first_ = cta - (turn_ == kByMemory ? arithmetic_ctas : 0);
  }

  // Has no blocks once both queues are empty.
  __device__ __forceinline__ RequestTile next(const Schedule& schedule, int lane) {
    for (; turn_ < 2 * kBounds; turn_ = (turn_ + 2) ^ 1) {
      const int tiles = __ldcg(&schedule.queues->tiles[bound()]);
      int drawn = first_;
      if (first_ < 0 && lane == 0) drawn = static_cast<int>(atomicAdd(&schedule.queues->drawn[bound()], 1));
      first_ = -1;
      drawn = uniform(drawn);
      if (drawn < tiles) return tile(schedule, tiles - 1 - drawn, lane);
    }
    return {};
  }

 private:
  __device__ __forceinline__ int bound() const { return turn_ % 2; }

  __device__ __forceinline__ RequestTile tile(const Schedule& schedule, int item, int lane) const {
    const Place place = find_place(schedule.tile_ends[bound()], schedule.tiler.requests.count, item, lane);
    RequestTile tile = schedule.tiler.tile(place.request, plan_of(schedule, place.request), place.before_end);
    tile.score_scale = schedule.score_scale(place.request, tile.kv_head);
    tile.value_scale = scale_of(schedule.v_scale, place.request, tile.kv_head);
    return tile;
  }

  int turn_;   // twice the queues that it has found empty, plus the one that it draws from; registers are
               // scarce
  int first_;  // the CTA's own first tile, or -1 once that is taken
};

}  // namespace attnbench::kernels::serving
