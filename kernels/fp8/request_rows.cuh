// An FP8 consumer thread's two rows of a request's tile. They share their scales, unlike those of
// forward_output.cuh.
#pragma once

#include "fp8/long_sum.cuh"
#include "sm90/request_rows.cuh"

namespace attnbench::kernels::fp8 {

struct RequestRows {
  const sm90::ServingParams& params;
  const serving::RequestTile& tile;
  sm90::ConsumerThread thread;

  __device__ __forceinline__ float scale(bool capped) const {
    return (capped ? params.out.scale.before_tanh : params.out.scale.log2) * tile.score_scale;
  }

  template <int kCount>
  __device__ __forceinline__ void rescale(float (&/*scores*/)[kCount]) const {}

  template <int kCount>
  __device__ __forceinline__ void mask(float (&scores)[kCount], int first_key) const {
    sm90::mask_request_rows(params, tile, thread, scores, first_key);
    __syncwarp();
  }

  // `softmax` is finished.
  template <int kCount>
  __device__ __forceinline__ void store(float (&o)[kCount], const OnlineSoftmax& softmax,
                                        sm90::SharedTile<kWarpRows, 2 * kCount>& staging) const {
    sm90::store_request_rows<__nv_bfloat16, kLift>(params, tile, thread, o, softmax, staging);
  }
};

}  // namespace attnbench::kernels::fp8
