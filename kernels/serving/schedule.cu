// The kernel that plans a serving batch from its lengths. One CTA, with a thread for each request.
#include "serving/pass.hpp"

#include "common/element.cuh"
#include "plan/card.hpp"
#include "ptx/sync.cuh"

namespace attnbench::kernels::serving {
namespace {

constexpr int kMostThreads = 512;

struct Counts {
  int tiles[kBounds];
  int split_rows;

  __device__ __forceinline__ Counts operator+(const Counts& other) const {
    return {{tiles[0] + other.tiles[0], tiles[1] + other.tiles[1]}, split_rows + other.split_rows};
  }
};

// The sum over this lane and those below it.
template <typename Value>
__device__ __forceinline__ Value sum_of_lanes_up_to(Value value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    int words[sizeof(Value) / sizeof(int)];
    memcpy(words, &value, sizeof(Value));
#pragma unroll
    for (int& word : words) word = __shfl_up_sync(kAllLanes, word, distance);
    Value below;
    memcpy(&below, words, sizeof(Value));
    if (lane >= distance) value = below + value;
  }
  return value;
}

// Running totals over the CTA's threads, carried on from call to call.
template <typename Value>
class RunningSum {
 public:
  __device__ __forceinline__ Value add(Value own) {
    __shared__ Value of_warp[kMostThreads / kWarpThreads];
    const int warp = threadIdx.x / kWarpThreads;
    const int lane = threadIdx.x % kWarpThreads;
    const Value in_warp = sum_of_lanes_up_to(own, lane);
    if (lane == kWarpThreads - 1) of_warp[warp] = in_warp;
    __syncthreads();
    Value before = total_;
#pragma unroll 1
    for (int other = 0; other < blockDim.x / kWarpThreads; ++other) {
      if (other == warp) before = total_;
      total_ = total_ + of_warp[other];
    }
    __syncthreads();
    return before + in_warp;
  }

  __device__ __forceinline__ Value total() const {
    return total_;
  }

 private:
  Value total_{};
};

// A CTA's first tile is the one of its own number, so the draws start after those.
__device__ __forceinline__ Queues start_queues(const Counts& all, int wanted_arithmetic_ctas, int ctas) {
  const int arithmetic_ctas = min(wanted_arithmetic_ctas, all.tiles[kByArithmetic]);
  return {{all.tiles[kByArithmetic], all.tiles[kByMemory]},
          {static_cast<unsigned>(arithmetic_ctas), static_cast<unsigned>(ctas - arithmetic_ctas)},
          arithmetic_ctas,
          all.split_rows};
}

__global__ void __launch_bounds__(kMostThreads)
    schedule_kernel(const __grid_constant__ ScheduleParams params) {
  ptx::launch_dependents();
  const Schedule& schedule = params.schedule;
  const Tiler& tiler = schedule.tiler;
  const int count = tiler.requests.count;
  const auto request_at = [&](int index) { return index < count ? tiler.requests[index] : Request{}; };

  Request request = request_at(threadIdx.x);
  Loads own = measure(tiler, request);
  RunningSum<Loads> loads;
  Loads left = loads.add(own);
  RunningSum<Loads> all = loads;
#pragma unroll 1
  for (int first = blockDim.x; first < count; first += blockDim.x)
    all.add(measure(tiler, request_at(first + threadIdx.x)));
  const Balance balance(params.costs, all.total());

  RunningSum<int64_t> slots;
  RunningSum<Counts> counts;
#pragma unroll 1
  for (int first = 0; first < count; first += blockDim.x) {
    const int index = first + threadIdx.x;
    if (first > 0) {
      request = request_at(index);
      own = measure(tiler, request);
      left = loads.add(own);
    }
    const int64_t rows = int64_t{request.tokens.size()} * tiler.heads;
    int splits = balance.splits(own, left, tiler.fill(request));
    // Balance leaves room for them, but for extremes of both kinds of request at once.
    const int64_t wanted = splits > 1 ? rows * splits : 0;
    const int64_t slots_end = slots.add(wanted);
    if (wanted == 0 || slots_end > params.slots) splits = 1;

    const RequestPlan plan{splits, static_cast<int>(slots_end - wanted),
                           splits == 1 ? balance.run(own, left) : 1};
    const int tiles = tiler.draws(request, plan);
    const bool streams = tiler.bound(request) == kByMemory;
    const Counts ends =
        counts.add({{streams ? 0 : tiles, streams ? tiles : 0}, splits > 1 ? static_cast<int>(rows) : 0});
    if (index >= count) continue;
    schedule.plans[index] = plan;
    schedule.tile_ends[kByArithmetic][index] = ends.tiles[kByArithmetic];
    schedule.tile_ends[kByMemory][index] = ends.tiles[kByMemory];
    schedule.split_row_ends[index] = ends.split_rows;
  }
  if (threadIdx.x == 0)
    *schedule.queues = start_queues(counts.total(), balance.arithmetic_ctas(), params.ctas);
}

}  // namespace

void make_schedule(const ScheduleParams& params, cudaStream_t stream) {
  const int threads = smaller(round_up(params.schedule.tiler.requests.count, kWarpThreads), kMostThreads);
  launch({reinterpret_cast<const void*>(schedule_kernel), 1, threads}, &params, stream);
}

}  // namespace attnbench::kernels::serving
