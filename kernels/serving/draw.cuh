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
  const RequestPlan* plan = schedule.plans + request;
  return {__ldcg(&plan->splits), __ldcg(&plan->first_slot), __ldcg(&plan->run)};
}

struct Draw {
  Place place;
  RequestPlan plan;  // without splits once both queues are empty
};

__device__ __forceinline__ void look_up_scales(const Schedule& schedule, RequestTile& tile) {
  tile.score_scale = schedule.score_scale(tile.index, tile.kv_head);
  tile.value_scale = scale_of(schedule.v_scale, tile.index, tile.kv_head);
}

// Has no blocks once both queues are empty.
__device__ __forceinline__ RequestTile tile_of(const Schedule& schedule, const Draw& draw, int block_keys) {
  if (draw.plan.splits == 0) return {};
  RequestTile tile = schedule.tiler.tile(draw.place.request, draw.plan, draw.place.before_end, block_keys);
  look_up_scales(schedule, tile);
  return tile;
}

// Makes a tile the next of its run.
__device__ __forceinline__ void go_on(const Schedule& schedule, RequestTile& tile) {
  schedule.tiler.go_on(tile);
  look_up_scales(schedule, tile);
}

class Drawer {
 public:
  // By a whole warp, once the schedule's kernel has ended.
  __device__ __forceinline__ Draw next(const Schedule& schedule, int cta, int lane) {
    int drawn = -1;
    if (turn_ < 0) {  // a CTA's first tile is its own
      const int arithmetic_ctas = __ldcg(&schedule.queues->arithmetic_ctas);
      turn_ = cta < arithmetic_ctas ? kByArithmetic : kByMemory;
      drawn = cta - (turn_ == kByMemory ? arithmetic_ctas : 0);
    }
    for (; turn_ < 2 * kBounds; turn_ = (turn_ + 2) ^ 1, drawn = -1) {
      const int bound = turn_ % 2;
      const int tiles = __ldcg(&schedule.queues->tiles[bound]);
      if (drawn < 0 && lane == 0) drawn = static_cast<int>(atomicAdd(&schedule.queues->drawn[bound], 1));
      drawn = uniform(drawn);
      if (drawn >= tiles) continue;
      const Place place =
          find_place(schedule.tile_ends[bound], schedule.tiler.requests.count, tiles - 1 - drawn, lane);
      return {place, plan_of(schedule, place.request)};
    }
    return {};
  }

 private:
  int turn_ = -1;  // twice the queues that it has found empty, plus the one that it draws from
};

}  // namespace attnbench::kernels::serving
