// Keeps a warp's O accurate over any number of keys, although FP8 tensor cores accumulate in 14 bits.
//
// Every so often the leading bits of O move to shared memory, as pairs of bf16, and only the exact rest stays
// in the accumulator. That takes half the room of a second sum in fp32: just the tile through which O leaves.
#pragma once

#include "common/softmax.cuh"
#include "sm90/tile_io.cuh"

namespace attnbench::kernels::fp8 {

// The weight of a score at the reference.
inline constexpr int kLiftLog2 = 4;
inline constexpr int kLift = 1 << kLiftLog2;

// The tensor cores cut every product to 13 bits below the accumulator's first, so O loses about 2^-16 of
// itself with each key that it has taken in. It is emptied this often.
inline constexpr int kFlushKeys = 1024;

// A row's softmax when its O was last flushed.
struct Flushed {
  float reference[2];
  float sum[2];
  int faint;
};

template <int kCount>
class LongSum {
 public:
  using Staging = sm90::SharedTile<kWarpRows, 2 * kCount>;

  // `state` belongs to four neighbouring lanes.
  __device__ __forceinline__ LongSum(Staging& staging, Flushed& state, int lane)
      : leading_(reinterpret_cast<Vector<uint32_t>*>(staging.bytes) + lane), state_(state), lane_(lane) {}

  // A bit for each of the thread's rows whose keys between the last two flushes weigh too little for e4m3,
  // but not too little to matter. Its reference should fall.
  __device__ __forceinline__ int faint() const { return state_.faint; }

  // Returns whether any of the warp's rows is faint.
  __device__ __forceinline__ bool flush(float (&o)[kCount], const OnlineSoftmax& softmax, float scale_log2,
                                        bool first) {
    float factor[2] = {};
    if (first) {
      ptx::wait_stores_read();  // of the previous tile's O
      __syncwarp();
    } else {
      rescaling(softmax, scale_log2, factor);
      add_leading(o, factor);
    }
#pragma unroll
    for (int i = 0; i < kCount; i += 8) {
      Vector<uint32_t> pairs;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        float* two = &o[i + 2 * pair];
        pairs.element[pair] = round_pair<__nv_bfloat16>(two[0], two[1]);
        const float2 rounded = leading_of(pairs.element[pair]);
        two[0] -= rounded.x;
        two[1] -= rounded.y;
      }
      leading_[i / 8 * kWarpThreads] = pairs;
    }

    constexpr float kFaintSum = 64;
    constexpr float kNegligible = 0x1p-16F;
    Flushed now{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      now.reference[half] = softmax.reference[half];
      now.sum[half] = sum_across<4>(softmax.sum[half]);
      const float latest = now.sum[half] - (first ? 0.F : state_.sum[half] * factor[half]);
      if (latest < kFaintSum && latest > kNegligible * now.sum[half]) now.faint |= 1 << half;
    }
    __syncwarp();
    if (lane_ % 4 == 0) state_ = now;
    __syncwarp();
    return __any_sync(kAllLanes, now.faint != 0);
  }

  // Makes `o` the whole sum, after a flush.
  __device__ __forceinline__ void gather(float (&o)[kCount], const OnlineSoftmax& softmax,
                                         float scale_log2) const {
    float factor[2];
    rescaling(softmax, scale_log2, factor);
    add_leading(o, factor);
  }

 private:
  // The first one's bits stay below the second's, which spares a mask. The rest makes up for them.
  static __device__ __forceinline__ float2 leading_of(uint32_t pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair)};
  }

  __device__ __forceinline__ void rescaling(const OnlineSoftmax& softmax, float scale_log2,
                                            float (&factor)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float then = state_.reference[half];
      factor[half] = then == -kInfinity ? 0.F : ptx::exp2((then - softmax.reference[half]) * scale_log2);
    }
  }

  __device__ __forceinline__ void add_leading(float (&o)[kCount], const float (&factor)[2]) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 8) {
      const Vector<uint32_t> pairs = leading_[i / 8 * kWarpThreads];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float2 two = leading_of(pairs.element[pair]);
        o[i + 2 * pair] = fmaf(two.x, factor[pair % 2], o[i + 2 * pair]);
        o[i + 2 * pair + 1] = fmaf(two.y, factor[pair % 2], o[i + 2 * pair + 1]);
      }
    }
  }

  Vector<uint32_t>* leading_;
  Flushed& state_;
  int lane_;
};

}  // namespace attnbench::kernels::fp8
