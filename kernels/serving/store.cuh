// How a warp stores its rows of a request's tile, in every family.
#pragma once

#include "common/store_rows.cuh"
#include "serving/schedule.hpp"

namespace attnbench::kernels::serving {

// The output, for products of Q and K that are 1 / score_scale of their value.
__device__ __forceinline__ ForwardOutput with_score_scale(ForwardOutput out, float score_scale) {
  out.scale = out.scale.times(score_scale);
  if (!out.scale.capped()) out.sink_to_score *= ptx::reciprocal(score_scale);
  return out;
}

// Stores the state of one row's finished softmax, and returns what its O must be multiplied by.
__device__ __forceinline__ float finish_row(const Params& params, const RequestTile& tile, TileRow row,
                                            OnlineSoftmax& softmax, int half, int lane) {
  const ForwardOutput out = with_score_scale(params.out, tile.score_scale);
  if (tile.plan.splits > 1) {
    if (row.exists && lane % 4 == 0) {
      reinterpret_cast<float2*>(out.split_state)[params.schedule.tiler.slot(tile, row)] = {
          softmax.reference[half], softmax.sum[half]};
    }
    return tile.value_scale;
  }
  float factor = tile.value_scale;
  if (out.sinks != nullptr) factor *= join_sink(softmax, half, out, row.head);
  store_lse(out, tile, row, softmax, half, lane);
  return factor * normaliser(softmax.sum[half]);
}

// Where a split's row of O goes.
__device__ __forceinline__ float* split_row(const Params& params, const RequestTile& tile, TileRow row) {
  return params.out.split_o + int64_t{params.schedule.tiler.slot(tile, row)} * params.out.value_dim;
}

// `o` holds the columns from `first_column` on.
template <typename T, bool kInterleaved, int kCount>
__device__ __forceinline__ void store_row(const Params& params, const RequestTile& tile, TileRow row,
                                          const float (&o)[kCount], int first_column, int half, int lane) {
  const ForwardOutput& out = params.out;
  const int columns = row.exists ? out.value_dim - first_column : 0;
  if (tile.plan.splits > 1) {
    store_product<kInterleaved>(o, half, split_row(params, tile, row) + first_column, columns, lane);
  } else {
    T* to = row_of<T>(out.o, tile.batch, row.head, row.token);
    store_product<kInterleaved>(o, half, to + first_column, columns, lane);
  }
}

// Eight columns of the first row of a finished softmax.
template <typename T>
__device__ __forceinline__ void store_eight(const Params& params, const RequestTile& tile, TileRow row,
                                            OnlineSoftmax softmax, const float (&o)[8], int column) {
  const ForwardOutput& out = params.out;
  const float factor = finish_row(params, tile, row, softmax, 0, column == 0 ? 0 : 1);
  if (!row.exists || column >= out.value_dim) return;
  if (tile.plan.splits > 1) {
    float* to = split_row(params, tile, row) + column;
#pragma unroll
    for (int i = 0; i < 8; i += 4)
      *reinterpret_cast<float4*>(to + i) = {factor * o[i], factor * o[i + 1], factor * o[i + 2],
                                            factor * o[i + 3]};
  } else {
    const auto pair = [&](int i) { return round_pair<T>(factor * o[i], factor * o[i + 1]); };
    __stwb(reinterpret_cast<uint4*>(row_of<T>(out.o, tile.batch, row.head, row.token) + column),
           uint4{pair(0), pair(2), pair(4), pair(6)});
  }
}

// Turns a finished softmax's accumulator into what is stored. A score at the reference weighs kWeight, and
// row(half) is one of the thread's two rows. A short tile waits for this code to be fetched, so what few
// tiles need is out of its way.
template <int kWeight, int kCount, typename Row>
__device__ __forceinline__ void finish_rows(const Params& params, const RequestTile& tile, float (&o)[kCount],
                                            OnlineSoftmax softmax, int lane, Row row) {
  float factor[2] = {tile.value_scale * normaliser(softmax.sum[0]),
                     tile.value_scale * normaliser(softmax.sum[1])};
  if (__builtin_expect(tile.plan.splits > 1 || params.out.sinks != nullptr || params.out.lse != nullptr, 0)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      softmax.sum[half] /= kWeight;
      factor[half] = finish_row(params, tile, row(half), softmax, half, lane) / kWeight;
    }
  }
  scale_rows(o, factor);
}

// A warp's 16 rows, from row `first_row` of its group.
template <typename T, bool kInterleaved, int kCount>
__device__ __forceinline__ void store_rows(const Params& params, const RequestTile& tile, int group,
                                           int first_row, float (&o)[kCount], const OnlineSoftmax& softmax,
                                           int lane) {
  const auto row = [&](int half) {
    return params.schedule.tiler.row(tile, group, first_row + fragment_row(lane, half));
  };
  const TileRow rows[2] = {row(0), row(1)};
  if (!__any_sync(kAllLanes, rows[0].exists || rows[1].exists)) return;
  finish_rows<1>(params, tile, o, softmax, lane, [&](int half) { return rows[half]; });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (__any_sync(kAllLanes, rows[half].exists))
      store_row<T, kInterleaved>(params, tile, rows[half], o, 0, half, lane);
  }
}

}  // namespace attnbench::kernels::serving
