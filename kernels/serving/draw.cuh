// How a CTA finds its next tiles in a serving batch's schedule.
#pragma once

#include "serving/schedule.cuh"

namespace attnbench::kernels::serving {

// A request's share of some running totals.
struct Span {
  int position;
  Range items;
};

// By a whole warp, which looks at 32 of the running totals at once. `item` is below the last of them.
__device__ __forceinline__ Span find_span(const int* ends, int count, int item, int lane) {
  Span span{};
#pragma unroll 1
  while (true) {
    const int stride = ceil_div(count, kWarpThreads);
    const int end = __ldca(ends + span.position + min((lane + 1) * stride, count) - 1);
    const int part = __ffs(__ballot_sync(kAllLanes, end > item)) - 1;
    const int before = __shfl_sync(kAllLanes, end, part - 1);
    span = {span.position + part * stride,
            {part > 0 ? before : span.items.begin, __shfl_sync(kAllLanes, end, part)}};
    if (stride == 1) return span;
    count = min(stride, count - part * stride);
  }
}

__device__ __forceinline__ RequestPlan plan_of(const Schedule& schedule, int position) {
  const int4 words = __ldca(reinterpret_cast<const int4*>(schedule.plans + position));
  return {words.x, words.y, words.z};
}

// Neighbouring lanes share each ticket of a draw.
inline constexpr int kTicketLanes = kWarpThreads / kDrawTickets;

// A lane's part of a draw.
struct Draw {
  int tiles;  // of the whole warp; a first draw can have none
  int turn;   // of its own tile among those, or -1 if its ticket starts none
  int place;
  Holder holder;

  // A field at a time, since the scheduler lacks the registers for a whole tile.
  template <bool kScaled>
  __device__ __forceinline__ void write(const Schedule& schedule, int block_keys, RequestTile& to) const {
    to.plan = holder.plan;
    to.request = holder.request;
    to.index = holder.index;
    to.read_once = schedule.tiler.bound(holder.request) == kByMemory;
    to.leads_draw = turn == 0;
    static_cast<Tile&>(to) = schedule.tiler.tile(holder.request, holder.plan.splits, place, block_keys);
    to.alone = schedule.tiler.has_one_group(holder.request, to);
    to.score_scale = kScaled ? schedule.score_scale(holder.index, to.kv_head) : 1.F;
    to.value_scale = kScaled ? scale_of(schedule.v_scale, holder.index, to.kv_head) : 1.F;
  }
};

// Each by a whole warp.
class Drawer {
 public:
  __device__ __forceinline__ Drawer(const Queues& queues, int cta) : visit_(queues.start.queue_of(cta)) {}

  static __device__ __forceinline__ Draw first(const Queues& queues, int cta, int lane) {
    const int member = lane / kTicketLanes;
    const int ticket = queues.start.draw_of(cta) * kDrawTickets + member;
    const bool exists = ticket < queues.tickets[queues.start.queue_of(cta)];
    return tiles_of(queues.first_draw[member], ticket, exists, lane);
  }

  // Has no tiles once both queues are empty.
  __device__ __forceinline__ Draw next(const Schedule& schedule, const Queues& queues, int lane) {
#pragma unroll 1
    while (visit_ < 2 * kBounds) {
      const int bound = visit_ % 2;
      const int tickets = queues.tickets[bound];
      const int first = kDrawTickets * draw(schedule, queues, bound, lane);
      if (first >= tickets) {
        visit_ = (visit_ + 2) ^ 1;
        continue;
      }
      const int ticket = first + lane / kTicketLanes;
      const Holder holder = look_up(schedule, bound, min(ticket, tickets - 1), lane);
      if (const Draw drawn = tiles_of(holder, ticket, ticket < tickets, lane); drawn.tiles > 0) return drawn;
    }
    return {.turn = -1};
  }

 private:
  static __device__ __forceinline__ Draw tiles_of(const Holder& holder, int ticket, bool exists, int lane) {
    const int place = exists ? holder.plan.tile_started_by(ticket - holder.first_ticket) : -1;
    const uint32_t starts = __ballot_sync(kAllLanes, place >= 0 && lane % kTicketLanes == 0);
    const uint32_t earlier = starts & ((1U << (lane / kTicketLanes * kTicketLanes)) - 1);
    return {__popc(starts), place >= 0 ? __popc(earlier) : -1, place, holder};
  }

  static __device__ __forceinline__ int draw(const Schedule& schedule, const Queues& queues, int bound,
                                             int lane) {
    const int draws = ceil_div(queues.tickets[bound], kDrawTickets);
    const int first_draws = queues.start.arithmetic_ctas;
    int drawn = bound == kByMemory ? schedule.ctas - first_draws : first_draws;
    // Every CTA draws once past the end, so the last one wraps the counter back to zero.
    if (drawn < draws && lane == 0)
      drawn += atomicInc(schedule.counters + bound, draws - drawn + schedule.ctas - 1);
    return uniform(drawn);
  }

  static __device__ __forceinline__ Holder look_up(const Schedule& schedule, int bound, int ticket,
                                                   int lane) {
    Span own{};
#pragma unroll 1
    for (uint32_t left = kAllLanes; left != 0;) {
      const Span span = find_span(schedule.ticket_ends[bound], schedule.tiler.requests.count,
                                  __shfl_sync(kAllLanes, ticket, __ffs(left) - 1), lane);
      if (span.items.holds(ticket)) own = span;
      left &= ~__ballot_sync(kAllLanes, span.items.holds(ticket));
    }
    const int index = schedule.request_at(own.position);
    return {plan_of(schedule, own.position), schedule.tiler.requests[index], index, own.items.begin};
  }

  int visit_;  // twice the queues that it has found empty, plus the one that it draws from
};

}  // namespace attnbench::kernels::serving
