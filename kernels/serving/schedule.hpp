// What the host, a serving kernel and the merge of its splits agree on.
#pragma once

#include "common/forward_output.hpp"
#include "serving/balance.hpp"

namespace attnbench::kernels::serving {

// The queues run from the last request to the first. The arrays have an entry a request, in that order.
struct Schedule {
  Tiler tiler;
  Costs costs;
  int ctas;
  int slots;           // that the workspace has for the rows of splits
  unsigned* counters;  // of each queue's draws; zero before and after the launch
  RequestPlan* plans;
  int* ticket_ends[kBounds];  // running totals
  int* split_row_ends;
  attnbench_scale q_scale;
  attnbench_scale k_scale;
  attnbench_scale v_scale;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int request_at(int position) const {
    return tiler.requests.count - 1 - position;
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE float score_scale(int request, int kv_head) const {
    return product_scale(q_scale, k_scale, request, kv_head);
  }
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
