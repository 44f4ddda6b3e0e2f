// A serving batch's schedule, which a small kernel works out on the device, and what the kernels around it
// agree on.
#pragma once

#include "common/forward_output.hpp"
#include "serving/balance.hpp"

namespace attnbench::kernels::serving {

struct Queues {
  int tiles[kBounds];
  unsigned drawn[kBounds];
  int arithmetic_ctas;  // the first ones start on that queue, and the others on the second
  int split_rows;
};

// Each queue runs from the last request to the first. The arrays have an entry a request.
struct Schedule {
  Tiler tiler;
  Queues* queues;
  RequestPlan* plans;
  int* tile_ends[kBounds];  // running totals
  int* split_row_ends;
  attnbench_scale q_scale;
  attnbench_scale k_scale;
  attnbench_scale v_scale;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE float score_scale(int request, int kv_head) const {
    return product_scale(q_scale, k_scale, request, kv_head);
  }
};

struct ScheduleParams {
  Schedule schedule;
  Costs costs;
  int ctas;
  int slots;  // that the workspace has for the rows of splits
};

// K or V.
struct Cache {
  attnbench_tensor tensor;
  int channels;
};

struct Params {
  Schedule schedule;
  PageLookup pages;
  attnbench_tensor q;
  Cache kv[2];
  ForwardOutput out;  // its splits are each request's own
};

}  // namespace attnbench::kernels::serving
