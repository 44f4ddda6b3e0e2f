// One consumer warpgroup of the decode kernel.
//
// wgmma takes its first operand from registers and lets its second be narrow, so both products are
// transposed: S' = K Q' and O' += V' P'. Each byte of the cache then crosses shared memory once, and the time
// of the products follows the number of queries. A query is a column of the accumulators, and its keys lie in
// all four warps, which agree on its reference.
#pragma once

#include <cfloat>

#include "fp8/decode_params.hpp"
#include "fp8/decode_queries.cuh"
#include "serving/store.cuh"
#include "sm90/landing_ring.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::fp8 {

// What a warpgroup's threads tell each other of its rows.
template <int kRows>
struct alignas(16) QueryRows {
  float score_factor[kRows];
  Range seen[kRows];
  float of_warp[4][kRows];  // maxima, and at the tile's end sums
  float reference[kRows];
  float output_factor[kRows];
  void* output[kRows];  // null for a row that does not exist
};

template <typename T, typename Shared>
class DecodeConsumer {
 public:
  __device__ __forceinline__ DecodeConsumer(const sm90::ServingParams& params, Shared& shared,
                                            sm90::ConsumerThread thread)
      : params_(params), shared_(shared), rows_(shared.rows[thread.warpgroup]), thread_(thread) {}

  // A warpgroup takes every block of a tile, even one that only the other's rows see.
  __device__ __forceinline__ void run() {
    for (sm90::TileReader tiles(shared_.queue, thread_.warpgroup); uniform(tiles.blocks()) > 0;
         tiles.next()) {
      const serving::RequestTile& tile = tiles.tile();
      start(tile);
      const ScoreScale scale = params_.out.scale.times(tile.score_scale);
      const int blocks = uniform(tiles.blocks());
#pragma unroll 1
      for (int block = 0; block < blocks; ++block, at_.advance()) {
        score();
        if (__builtin_expect(scale.capped(), 0)) cap_scores<T>(scores_, scale);
        if (__builtin_expect(!tiles.unmasked(block), 0)) mask(tile.first_column(block, kDecodeKeys));
        weigh(scale.log2);
        value_ring().wait_landed(at_);
        if (__builtin_expect(block == blocks - 1, 0)) clear_values(Shared::KTile::keys_of(tile, block));
        add();
      }
      finish(tile);
      store(tile);
    }
  }

 private:
  static constexpr int kRows = Shared::kRows;
  static constexpr int kScores = kRows / 2;
  static constexpr int kOwnRows = kRows / 4;
  static constexpr int kBands = Shared::kValueDim / kWarpgroupRows;  // of O's channels
  static constexpr int kBatch = 4;  // products that run while the next ones' operands are widened

  // The row of a thread's number `rank`. Element i of an accumulator has fragment_rank(i).
  __device__ __forceinline__ int row_of_rank(int rank) const {
    return column_of_rank(thread_.lane, rank);
  }

  __device__ __forceinline__ void meet() const {
    ptx::named_sync(1 + thread_.warpgroup, kWarpgroupThreads);
  }

  __device__ __forceinline__ sm90::LandingRing<Shared::kStages>& value_ring() const {
    return Shared::kMla ? shared_.k_ring : shared_.v_ring;
  }

  __device__ __forceinline__ void start(const serving::RequestTile& tile) {
    using Row = QueryRow<T, kRows, Shared::kHeadDim>;
    const serving::Tiler& tiler = params_.schedule.tiler;
    const int thread = kWarpThreads * thread_.warp + (ptx::fresh_lane() & (kWarpThreads - 1));
    const int index = thread / Row::kLanes;
    const TileRow at = tiler.row(tile, thread_.warpgroup, index);
    Row row(row_of<T>(params_.q, tile.batch, at.head, at.token),
            at.exists ? params_.kv[sm90::kK].channels : 0, thread % Row::kLanes);
    const Range seen = tiler.visible(tile, thread_.warpgroup, index, 0);
    const float factor = row.convert();
    row.write(shared_.q[thread_.warpgroup], index);
    if (thread % Row::kLanes == 0) {
      rows_.score_factor[index] = factor;
      rows_.seen[index] = seen;
    }
    ptx::fence_async_shared();
    meet();
    clear(o_);
    clear(sum_);
#pragma unroll
    for (int rank = 0; rank < kOwnRows; ++rank) reference_[rank] = -FLT_MAX;  // less a hidden score, not NaN
  }

  // Runs kBatches of products, each of which takes two words a step from read(batch, step, words), which
  // gives two steps' at once. The last batch is left running.
  template <int kBatches, typename Read, typename Widen, typename Multiply>
  static __device__ __forceinline__ void widen_and_multiply(Read read, Widen widen, Multiply multiply) {
    uint32_t narrow[2][2 * kBatch];
    const auto read_batch = [&](int batch) {
#pragma unroll
      for (int step = 0; step < kBatch; step += 2) read(batch, step, &narrow[batch % 2][2 * step]);
    };
    read_batch(0);
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      if (batch + 1 < kBatches) read_batch(batch + 1);
      Vector<uint32_t> wide[kBatch];
#pragma unroll
      for (int step = 0; step < kBatch; ++step) {
        wide[step] = widen(narrow[batch % 2][2 * step], narrow[batch % 2][2 * step + 1]);
        ptx::pin(wide[step].element);
      }
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < kBatch; ++step) multiply(batch, step, wide[step].element);
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
    }
  }

  // A word holds four channels of a key.
  __device__ __forceinline__ void score() {
    const sm90::OverColumns<kRows> q{shared_.q[thread_.warpgroup].address()};
    const uint32_t q_first = q.first();
    const auto& keys = shared_.k[at_.stage()];
    shared_.k_ring.wait_landed(at_);
    widen_and_multiply<Shared::kHeadDim / 16 / kBatch>(
        [&](int batch, int step, uint32_t* words) {
          ptx::load_matrices(words,
                             keys.piece(kWarpRows * thread_.warp, (kBatch * batch + step) / 2, thread_.lane));
        },
        [](uint32_t first_key, uint32_t second_key) {
          const uint4 eight = widen_e4m3<__half>({first_key, second_key});
          return Vector<uint32_t>{eight.x, eight.z, eight.y, eight.w};
        },
        [&](int batch, int step, const uint32_t* wide) {
          const int depth = kBatch * batch + step;
          ptx::wgmma<__half, false>(scores_, wide, q.descriptor(q_first, depth), depth > 0);
        });
    if constexpr (!Shared::kMla) shared_.k_ring.release_if(at_, thread_.lane == 0);
    ptx::wgmma_wait<0>();
    ptx::pin(scores_);
    if constexpr (!std::is_same_v<T, __half>) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores_[i] *= rows_.score_factor[row_of_rank(fragment_rank(i))];
    }
  }

  __device__ __forceinline__ void mask(int first_key) {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const Range seen = rows_.seen[row_of_rank(fragment_rank(i))];
      if (!seen.holds(first_key + thread_.row(fragment_half(i)))) scores_[i] = -kInfinity;
    }
  }

  // The vote also shows that every warp has done with the last block's P.
  __device__ __forceinline__ void weigh(float scale_log2) {
    float jump = 0;
#pragma unroll
    for (int i = 0; i < kScores; ++i) jump = fmaxf(jump, scores_[i] - reference_[fragment_rank(i)]);
    const bool jumps = jump * scale_log2 > OnlineSoftmax::kLargestJumpLog2;
    if (__builtin_expect(ptx::named_any(1 + thread_.warpgroup, kWarpgroupThreads, jumps), 0))
      raise(scale_log2);

    uint32_t pairs[kScores / 2];
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores_[i] = ptx::exp2((scores_[i] - reference_[fragment_rank(i)]) * scale_log2);
      sum_[fragment_rank(i)] += scores_[i];
    }
    round_all<__half>(pairs, scores_);
    const int lane = thread_.lane;
    const uint32_t to = shared_.p[thread_.warpgroup].address() +
                        chunk_offset(kRows, lane / 16 * 8 + lane % 8, 2 * thread_.warp + lane / 8 % 2);
#pragma unroll
    for (int first = 0; first < kRows; first += 16)
      ptx::store_matrices_transposed(to + first * kSlabRowBytes, &pairs[first / 4]);
    ptx::fence_async_shared();
    meet();
  }

  // Raises every reference to the block's maximum.
  __device__ __forceinline__ void raise(float scale_log2) {
#pragma unroll
    for (int rank = 0; rank < kOwnRows; ++rank) {
      const int i = rank / 2 * 4 + rank % 2;
      const float top = max_across<kWarpThreads, 4>(fmaxf(scores_[i], scores_[i + 2]));
      if (thread_.lane < 4) rows_.of_warp[thread_.warp][row_of_rank(rank)] = top;
    }
    meet();
#pragma unroll
    for (int rank = 0; rank < kOwnRows; ++rank) {
      float raised = reference_[rank];
#pragma unroll
      for (int warp = 0; warp < 4; ++warp) raised = fmaxf(raised, rows_.of_warp[warp][row_of_rank(rank)]);
      const float correction = ptx::exp2((reference_[rank] - raised) * scale_log2);
      reference_[rank] = raised;
      sum_[rank] *= correction;
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        o_[band][rank / 2 * 4 + rank % 2] *= correction;
        o_[band][rank / 2 * 4 + rank % 2 + 2] *= correction;
      }
    }
  }

  // Of the warp's 16 channels in a band, for the lane's key among 32.
  __device__ __forceinline__ uint32_t value_address(int band, int first_key) const {
    uint32_t tile = 0;
    if constexpr (Shared::kMla) {
      tile = shared_.k[at_.stage()].address(first_key, band / 2);
    } else {
      tile = shared_.v[at_.stage()].address(first_key, band / 2);
    }
    return tile + chunk_offset(kDecodeKeys, thread_.lane, band % 2 * 4 + thread_.warp);
  }

  // Slots past the last key may be NaN, which a weight of zero would not hide.
  __device__ __forceinline__ void clear_values(int keys) {
    if (keys == kDecodeKeys) return;
    if constexpr (Shared::kWarpgroups > 1) ptx::named_sync(kClearingBarrier, kBothThreads);
#pragma unroll
    for (int first = 0; first < kDecodeKeys; first += kWarpThreads) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        if (thread_.warpgroup == 0 && first + thread_.lane >= keys)
          ptx::store_shared(value_address(band, first), {});
      }
    }
    ptx::fence_async_shared();  // TMA writes there next
    __syncwarp();
    if constexpr (Shared::kWarpgroups > 1) ptx::named_sync(kClearingBarrier, kBothThreads);
  }

  // A word holds two channels of two keys. The even channel takes the thread's first row of O', and the odd
  // one its second.
  __device__ __forceinline__ void add() {
    const sm90::OverColumns<kRows> p{shared_.p[thread_.warpgroup].address()};
    const uint32_t p_first = p.first();
#pragma unroll
    for (int band = 0; band < kBands; ++band) ptx::pin(o_[band]);
    widen_and_multiply<kBands>(
        [&](int band, int step, uint32_t* words) {
          ptx::load_matrices_transposed(words, value_address(band, 16 * step));
        },
        [](uint32_t first_keys, uint32_t later_keys) {
          constexpr uint32_t kByChannel = 0x3120;
          const uint4 eight = widen_e4m3<__half>(
              {ptx::permute_bytes(first_keys, 0, kByChannel), ptx::permute_bytes(later_keys, 0, kByChannel)});
          return Vector<uint32_t>{eight.x, eight.y, eight.z, eight.w};
        },
        [&](int band, int step, const uint32_t* wide) {
          ptx::wgmma<__half, false>(o_[band], wide, p.descriptor(p_first, step), true);
        });
    value_ring().release_if(at_, thread_.lane == 0);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int band = 0; band < kBands; ++band) ptx::pin(o_[band]);
  }

  // A thread for each row stores the state of its softmax, and finds where its O goes.
  __device__ __forceinline__ void finish(const serving::RequestTile& tile) {
#pragma unroll
    for (int rank = 0; rank < kOwnRows; ++rank) {
      const float sum = sum_across<kWarpThreads, 4>(sum_[rank]);
      if (thread_.lane < 4) rows_.of_warp[thread_.warp][row_of_rank(rank)] = sum;
      if (thread_.lane < 4 && thread_.warp == 0) rows_.reference[row_of_rank(rank)] = reference_[rank];
    }
    meet();
    if (const int index = kWarpThreads * thread_.warp + ptx::fresh_lane(); index < kRows) {
      OnlineSoftmax softmax;
#pragma unroll
      for (int warp = 0; warp < 4; ++warp) softmax.sum[0] += rows_.of_warp[warp][index];
      if (softmax.sum[0] != 0) softmax.reference[0] = rows_.reference[index];
      const TileRow row = params_.schedule.tiler.row(tile, thread_.warpgroup, index);
      rows_.output_factor[index] = serving::finish_row(params_, tile, row, softmax, 0, 0);
      rows_.output[index] = !row.exists ? nullptr
                            : tile.plan.splits > 1
                                ? static_cast<void*>(serving::split_row(params_, tile, row))
                                : row_of<T>(params_.out.o, tile.batch, row.head, row.token);
    }
    meet();
  }

  __device__ __forceinline__ void store(const serving::RequestTile& tile) const {
    if (uniform(tile.plan.splits) > 1) {
      store_as<float2>([](float even, float odd) { return float2{even, odd}; });
    } else {
      store_as<uint32_t>([](float even, float odd) { return round_pair<T>(even, odd); });
    }
    __syncwarp();
  }

  template <typename Pair, typename Round>
  __device__ __forceinline__ void store_as(Round round) const {
    const int first_pair = thread_.quad();
#pragma unroll
    for (int rank = 0; rank < kOwnRows; ++rank) {
      Pair* row = static_cast<Pair*>(rows_.output[row_of_rank(rank)]);
      const float factor = rows_.output_factor[row_of_rank(rank)];
      const int pairs = row != nullptr ? params_.out.value_dim / 2 : 0;
      const int i = rank / 2 * 4 + rank % 2;
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const int pair = first_pair + band * kWarpgroupRows / 2;
        if (pair < pairs) __stwb(row + pair, round(o_[band][i] * factor, o_[band][i + 2] * factor));
      }
    }
  }

  static constexpr int kClearingBarrier = 3;
  static constexpr int kBothThreads = 2 * kWarpgroupThreads;

  const sm90::ServingParams& params_;
  Shared& shared_;
  QueryRows<kRows>& rows_;
  const sm90::ConsumerThread thread_;
  sm90::Cursor<Shared::kStages> at_;

  float reference_[kOwnRows];  // an unscaled score
  float sum_[kOwnRows];        // over this thread's keys only
  float scores_[kScores];
  float o_[kBands][kScores];
};

}  // namespace attnbench::kernels::fp8
