// A tile of at most 16 rows against an e4m3 cache, as in a decode.
//
// Widening its blocks in place would be bound by shared memory. Instead each consumer warp takes 16 keys of
// every block, widens them in registers, and keeps a softmax of its own. At the tile's end the warps leave
// their O where their last keys were, and the warpgroup that got Q merges them.
#pragma once

#include "serving/store.cuh"
#include "sm90/cache_loader.cuh"

namespace attnbench::kernels::sm90 {

template <typename T, typename Shared>
class FewRows {
 public:
  __device__ __forceinline__ FewRows(const ServingParams& params, Shared& shared,
                                     const serving::RequestTile& tile, ConsumerThread thread,
                                     float (&o)[Shared::kValueDim / 2])
      : params_(params), shared_(shared), tile_(tile), thread_(thread), o_(o) {}

  // By both warpgroups. The cursors are this one's.
  __device__ __forceinline__ void run(Cursor<Shared::kQStages>& q_at, Cursor<Shared::kStages>& k_at,
                                      Cursor<Shared::kStages>& v_at) {
    const bool owns = thread_.warpgroup == owner_;
    if (owns) shared_.q_ring[owner_].wait_full(q_at);
    meet(kQBarrier, !owns);
    QTile& q = shared_.q[owner_][0];
    start(q);

    const int blocks = uniform(tile_.blocks);
#pragma unroll 1
    for (int block = 0;; ++block) {
      const bool last = block == blocks - 1;
      step(tile_.first_column(block, Shared::kBlockKeys) + first_row(), k_at, v_at, !last);
      if (last) break;
      k_at.advance();
      v_at.advance();
    }

    const Parts parts{shared_.k[k_at.stage()].bytes, shared_.v[v_at.stage()].bytes,
                      reinterpret_cast<float2*>(q.bytes + kWarpRows * kSlabRowBytes)};
    leave(parts);
    meet(kPartsBarrier, owns);
    if (owns) merge(parts);
    __syncwarp();
    shared_.k_ring.release(k_at, thread_.lane);
    shared_.v_ring.release(v_at, thread_.lane);
    if (owns) shared_.q_ring[owner_].release(q_at, thread_.lane);
  }

 private:
  using QTile = typename Shared::QTile;
  static constexpr int kChannels = Shared::kHeadDim;
  static constexpr int kPieces = kChannels / 16;
  static constexpr int kWarps = 4 * Shared::kWarpgroups;
  static_assert(Shared::kQStages == 1, "a warpgroup does not know the other's cursor");
  static_assert(kWarps == 8 && Shared::kBlockKeys == kWarps * kWarpRows && Shared::kValueDim == kChannels);
  // Each has one for either owner, since a warpgroup that only arrives can be a tile ahead.
  static constexpr int kQBarrier = 6;
  static constexpr int kPartsBarrier = 8;

  // Every warp's O, half of each row in K's stage and half in V's, and its softmax past the rows of Q.
  struct Parts {
    unsigned char* left;
    unsigned char* right;
    float2* states;

    __device__ __forceinline__ float4& four(int warp, int row, int index) const {
      constexpr int kHalf = kChannels / 8;
      return *reinterpret_cast<float4*>((index < kHalf ? left : right) + chunk_offset(Shared::kBlockKeys,
                                                                                      kWarpRows * warp + row,
                                                                                      index % kHalf));
    }

    __device__ __forceinline__ float2& state(int warp, int row) const {
      return states[kWarpRows * warp + row];
    }
  };

  __device__ __forceinline__ int warp() const {
    return 4 * thread_.warpgroup + thread_.warp;
  }
  __device__ __forceinline__ int first_row() const {
    return kWarpRows * warp();
  }  // of its keys in a block
  __device__ __forceinline__ const serving::Tiler& tiler() const {
    return params_.schedule.tiler;
  }

  __device__ __forceinline__ void meet(int barrier, bool waits) const {
    if (waits) {
      ptx::named_sync(barrier + owner_, 2 * kWarpgroupThreads);
    } else {
      ptx::named_arrive(barrier + owner_, 2 * kWarpgroupThreads);
    }
  }

  // A lane gets four neighbouring channels of a key, where a product has two pairs that are 8 apart. Q is
  // read in the same order.
  __device__ __forceinline__ void start(const QTile& q) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = fragment_row(thread_.lane, half);
      seen_[half] = tiler().visible(tile_, owner_, row, 0);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const int byte =
            chunk_offset(kWarpgroupRows, row, 2 * piece + thread_.lane / 2 % 2) + thread_.lane % 2 * 8;
        const uint2 four = *reinterpret_cast<const uint2*>(q.bytes + byte);
        q_[piece][half] = ptx::select(row < rows_, four.x, 0);
        q_[piece][half + 2] = ptx::select(row < rows_, four.y, 0);
      }
    }
    clear(o_);
  }

  __device__ __forceinline__ void step(int first_key, Cursor<Shared::kStages> k_at,
                                       Cursor<Shared::kStages> v_at, bool releases) {
    const int keys = keys_end_ - first_key;
    uint32_t narrow[2 * kPieces];  // keys 0 to 7, and 8 to 15, of each piece
    shared_.k_ring.wait_full(k_at);
#pragma unroll
    for (int pair = 0; pair < kPieces / 2; ++pair)
      ptx::load_matrices(&narrow[4 * pair], shared_.k[k_at.stage()].piece(first_row(), pair, thread_.lane));
    float scores[8];
    score(narrow, scores);
    __syncwarp();
    shared_.k_ring.release_if(k_at, releases && thread_.lane == 0);

    shared_.v_ring.wait_full(v_at);
#pragma unroll
    for (int pair = 0; pair < kPieces / 2; ++pair) {
      ptx::load_matrices_transposed(&narrow[4 * pair],
                                    shared_.v[v_at.stage()].piece(first_row(), pair, thread_.lane));
    }
    if (keys > 0) {
      uint32_t weights[4];
      weigh(scores, first_key, weights);
      add(weights, narrow, keys);
    }
    __syncwarp();
    shared_.v_ring.release_if(v_at, releases && thread_.lane == 0);
  }

  __device__ __forceinline__ void score(const uint32_t (&narrow)[2 * kPieces], float (&scores)[8]) const {
    clear(scores);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const uint4 wide = widen_e4m3<T>({narrow[2 * piece], narrow[2 * piece + 1]});
      const uint32_t first[2] = {wide.x, wide.y};
      const uint32_t second[2] = {wide.z, wide.w};
      ptx::mma<T>(&scores[0], q_[piece], first);
      ptx::mma<T>(&scores[4], q_[piece], second);
    }
  }

  __device__ __forceinline__ void weigh(float (&scores)[8], int first_key, uint32_t (&weights)[4]) {
    if (scale_.capped()) cap_scores<T>(scores, scale_);
    const Range by_both = seen_[0].within(seen_[1]).shifted(-first_key);
    if (__any_sync(kAllLanes, by_both.begin > 0 || by_both.end < kWarpRows)) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        hide_scores(scores, half, seen_[half].shifted(-first_key), thread_.lane);
    }
    Weigher weigher = softmax_.weigher(scale_.log2);
    if (!softmax_.covers<T>(scores, scale_.log2)) {
      float correction[2];
      softmax_.raise<T>(scores, weigher, correction);
      scale_rows(o_, correction);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      scores[i] = weigher(scores[i], i);
      softmax_.sum[fragment_half(i)] += scores[i];
    }
    round_all<__half>(weights, scores);
  }

  // A word holds two channels of two keys, so one product takes a piece's even channels and one its odd ones.
  // Slots past the last key may be NaN, and become zeros.
  __device__ __forceinline__ void add(const uint32_t (&weights)[4], const uint32_t (&narrow)[2 * kPieces],
                                      int keys) {
    const auto order_of = [&](int first) {
      const int own = keys - first - 2 * (thread_.lane % 4);
      return own > 1 ? 0x3120U : own == 1 ? 0x4140U : 0x4444U;
    };
    const uint32_t order[2] = {order_of(0), order_of(8)};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const uint4 wide = widen_e4m3<__half>({ptx::permute_bytes(narrow[2 * piece], 0, order[0]),
                                             ptx::permute_bytes(narrow[2 * piece + 1], 0, order[1])});
      const uint32_t even[2] = {wide.x, wide.z};
      const uint32_t odd[2] = {wide.y, wide.w};
      ptx::mma<__half>(&o_[8 * piece], weights, even);
      ptx::mma<__half>(&o_[8 * piece + 4], weights, odd);
    }
  }

  __device__ __forceinline__ void leave(const Parts& parts) {
    softmax_.finish();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = fragment_row(thread_.lane, half);
      if (row >= rows_) continue;
      if (thread_.lane % 4 == 0) parts.state(warp(), row) = {softmax_.reference[half], softmax_.sum[half]};
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const float* own = &o_[8 * piece + 2 * half];
        parts.four(warp(), row, 4 * piece + thread_.lane % 4) = {own[0], own[4], own[1], own[5]};
      }
    }
    ptx::fence_async_shared();  // TMA writes there next
    __syncwarp();
  }

  // By the owner, with a thread for eight columns of a row.
  __device__ __forceinline__ void merge(const Parts& parts) const {
    constexpr int kRowThreads = kChannels / 8;
    const int thread = threadIdx.x % kWarpgroupThreads;
    const int eight = thread % kRowThreads;
#pragma unroll 1
    for (int row = thread / kRowThreads; row < rows_; row += kWarpgroupThreads / kRowThreads) {
      OnlineSoftmax whole;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        whole.reference[0] = fmaxf(whole.reference[0], parts.state(warp, row).x);
      const float shift = whole.reference[0] == -kInfinity ? 0.F : whole.reference[0];
      float o[8] = {};
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        const float2 state = parts.state(warp, row);
        const float weight = ptx::exp2((state.x - shift) * scale_.log2);
        whole.sum[0] += weight * state.y;
        const float4 low = parts.four(warp, row, 2 * eight);
        const float4 high = parts.four(warp, row, 2 * eight + 1);
        const float part[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < 8; ++i) o[i] = fmaf(weight, part[i], o[i]);
      }
      serving::store_eight<T>(params_, tile_, tiler().row(tile_, owner_, row), whole, o, 8 * eight);
    }
  }

  const ServingParams& params_;
  Shared& shared_;
  const serving::RequestTile& tile_;
  const ConsumerThread thread_;
  float (&o_)[kChannels / 2];  // the wgmma consumer's, whose registers ptxas gives to nothing else
  const int owner_ = uniform(tiler().tokens(tile_, 0).empty());
  const int rows_ = uniform(tiler().rows(tile_.request));
  const int keys_end_ = uniform(tile_.columns.end);
  const ScoreScale scale_ = params_.out.scale.times(tile_.score_scale);

  Range seen_[2];
  OnlineSoftmax softmax_;
  uint32_t q_[kPieces][4];
};

}  // namespace attnbench::kernels::sm90
