// Plans a serving batch from its lengths, with a thread for each request.
//
// A kernel of its own would delay the first load by microseconds. Instead every CTA works out the whole
// schedule as it starts. They all write the same bytes, and each reads only what it has written itself.
#pragma once

#include "serving/schedule.hpp"
#include "serving/warp_sums.cuh"

namespace attnbench::kernels::serving {

// The request that a ticket belongs to.
struct Holder {
  RequestPlan plan;
  Request request;
  int index;
  int first_ticket;
};

// A CTA's first draw is the one of its own number, among the CTAs that start on its queue.
struct Start {
  int arithmetic_ctas;  // the first ones

  __device__ __forceinline__ Bound queue_of(int cta) const {
    return cta < arithmetic_ctas ? kByArithmetic : kByMemory;
  }
  __device__ __forceinline__ int draw_of(int cta) const {
    return cta < arithmetic_ctas ? cta : cta - arithmetic_ctas;
  }
};

// What the schedule leaves in a CTA's shared memory.
struct Queues {
  Holder first_draw[kDrawTickets];
  int tickets[kBounds];
  Start start;
};

template <int kWarps>
struct SharedSchedule {
  Queues queues;
  SumSpace<6, kWarps> loads;
  SumSpace<kBounds, kWarps> blocks;
  SumSpace<1, kWarps> slots;
  SumSpace<kBounds + 1, kWarps> counts;
};

// By kWarps whole warps, whose threads count from 0. The first may then draw at once, and any other after a
// barrier. Unless they are the whole CTA, those without a request return at once.
template <int kBlockKeys, bool kWholeCta, int kWarps>
__device__ __forceinline__ void make_schedule(const Schedule& schedule, SharedSchedule<kWarps>& shared,
                                              int cta, int thread) {
  const Tiler& tiler = schedule.tiler;
  const int count = tiler.requests.count;
  const int warps = kWholeCta ? kWarps : min(ceil_div(count, kWarpThreads), kWarps);
  if (uniform(thread / kWarpThreads) >= warps) return;
  const WarpSums<kWarps, kWholeCta> sums(thread, warps);

  constexpr int kThreads = kWarps * kWarpThreads;
  Request request;
  Load own;
  const auto take = [&](int position) {
    request = position < count ? tiler.requests[schedule.request_at(position)] : Request{};
    own = measure(tiler, request, kBlockKeys);
  };
  // Backwards, so that it ends with the request that it takes first below.
  Loads measured{};
#pragma unroll 1
  for (int first = (count - 1) / kThreads * kThreads; first >= 0; first -= kThreads) {
    take(first + thread);
    measured.add(tiler.bound(request), own);
  }
  unsigned words[6];
  memcpy(words, &measured, sizeof(words));
  sums.template reduce<0b100100>(words, shared.loads);  // the two `longest`
  const Loads all{{words[0], words[1], words[2]}, {words[3], words[4], words[5]}};
  const Balance balance(schedule.costs, all);
  const Start start{balance.arithmetic_ctas()};

  unsigned all_blocks[kBounds] = {};
  unsigned all_slots[1] = {};
  unsigned all_counts[kBounds + 1] = {};  // each queue's tickets, and the rows that are split
#pragma unroll 1
  for (int position = thread;; take(position)) {
    const Bound bound = tiler.bound(request);
    const bool streams = bound == kByMemory;
    unsigned blocks[kBounds] = {streams ? 0 : own.blocks, streams ? own.blocks : 0};
    sums.scan(blocks, all_blocks, shared.blocks);
    const auto left = static_cast<float>(streams ? all.memory.blocks - blocks[kByMemory]
                                                 : all.arithmetic.blocks - blocks[kByArithmetic]);
    const auto longest = static_cast<float>(own.longest);
    int splits = balance.splits(bound, longest, left, tiler.fill(request));

    // Balance leaves room for them, but for extremes of both kinds of request at once.
    const unsigned rows = request.tokens.size() * tiler.heads;
    const unsigned room = schedule.slots;
    const unsigned wanted =
        splits > 1 && all_slots[0] <= room ? smaller<uint64_t>(uint64_t{rows} * splits, room + 1) : 0;
    unsigned first_slot[1] = {wanted};
    sums.scan(first_slot, all_slots, shared.slots);
    if (wanted == 0 || first_slot[0] + wanted > room) splits = 1;

    const RequestPlan plan{splits, static_cast<int>(first_slot[0]),
                           splits == 1 ? balance.tickets_a_tile(longest, left) : kDrawTickets};
    const unsigned tickets = own.tiles * splits * plan.tickets_a_tile;
    const unsigned counts[kBounds + 1] = {streams ? 0 : tickets, streams ? tickets : 0,
                                          splits > 1 ? rows : 0};
    unsigned before[kBounds + 1] = {counts[0], counts[1], counts[2]};
    sums.scan(before, all_counts, shared.counts);
    if (position < count) {
      schedule.plans[position] = plan;
      schedule.ticket_ends[kByArithmetic][position] = before[kByArithmetic] + counts[kByArithmetic];
      schedule.ticket_ends[kByMemory][position] = before[kByMemory] + counts[kByMemory];
      schedule.split_row_ends[position] = before[kBounds] + counts[kBounds];
    }

    const int first_ticket = streams ? before[kByMemory] : before[kByArithmetic];
    const Range drawn = Range{0, bound == start.queue_of(cta) ? static_cast<int>(tickets) : 0}.shifted(
        first_ticket - start.draw_of(cta) * kDrawTickets);
#pragma unroll
    for (int ticket = 0; ticket < kDrawTickets; ++ticket) {
      if (drawn.holds(ticket))
        shared.queues.first_draw[ticket] = {plan, request, schedule.request_at(position), first_ticket};
    }
    position += kThreads;
    if (uniform(position - thread) >= count) break;
  }
  if (thread == 0) {
    shared.queues.tickets[kByArithmetic] = all_counts[kByArithmetic];
    shared.queues.tickets[kByMemory] = all_counts[kByMemory];
    shared.queues.start = start;
  }
  sums.meet();
}

// By a thread that may draw: lets the merge start, which reads the schedule before it waits.
__device__ __forceinline__ void release_schedule() {
  __threadfence();
  ptx::launch_dependents();
}

}  // namespace attnbench::kernels::serving
