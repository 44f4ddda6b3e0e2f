// A consumer warpgroup of the decode kernel.
//
// wgmma takes its first operand from registers and lets its second be narrow, so both products are
// transposed: S' = K Q' and O' += V' P'. Each byte of the cache is then read from shared memory once for each
// product. A query is a column of the accumulators, and its keys lie in all four warps.
//
// Where O is too large for one warpgroup, two take half of the channels each. They trade their partial
// scores, so that each makes half of the rows' weights.
#pragma once

#include <cfloat>

#include "fp8/decode_params.hpp"
#include "fp8/decode_queries.cuh"
#include "serving/store.cuh"
#include "sm90/landing_ring.cuh"
#include "sm90/tile_queue.cuh"

namespace attnbench::kernels::fp8 {

// What the consumers tell each other of a tile's rows.
template <int kRows>
struct alignas(16) QueryRows {
  float score_factor[kRows];
  Range seen[kRows];
  float of_warp[4][kRows];  // maxima, and at the tile's end sums
  float reference[kRows];
  float output_factor[kRows];  // after the references rise, and at the tile's end
  void* output[kRows];         // null for a row that does not exist
};

// Runs kSteps products, kBatch of them while the next batch's operands are widened, and leaves the last batch
// running. read(step, words) gives two words for that step and two for the next.
template <int kSteps, int kBatch, typename Read, typename Widen, typename Multiply>
__device__ __forceinline__ void widen_and_multiply(Read read, Widen widen, Multiply multiply) {
  uint32_t narrow[2 * kSteps];
  const auto read_batch = [&](int first) {
#pragma unroll
    for (int step = first; step < smaller(first + kBatch, kSteps); step += 2) read(step, &narrow[2 * step]);
  };
  read_batch(0);
#pragma unroll
  for (int first = 0; first < kSteps; first += kBatch) {
    const int count = smaller(kBatch, kSteps - first);
    read_batch(first + kBatch);
    Vector<uint32_t> wide[kBatch];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      wide[i] = widen(narrow[2 * (first + i)], narrow[2 * (first + i) + 1]);
      ptx::pin(wide[i].element);
    }
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < count; ++i) multiply(first + i, wide[i].element);
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
  }
}

template <typename T, typename Shared>
class DecodeConsumer {
 public:
  __device__ __forceinline__ DecodeConsumer(const sm90::ServingParams& params, Shared& shared,
                                            sm90::ConsumerThread thread)
      : params_(params), shared_(shared), rows_(shared.rows), thread_(thread) {}

  __device__ __forceinline__ void run() {
    for (sm90::TileReader tiles(shared_.queue, 0); uniform(tiles.blocks()) > 0; tiles.next()) {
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
        shared_.value_ring().wait_landed(at_);
        if (__builtin_expect(block == blocks - 1, 0)) clear_values(Shared::KTile::keys_of(tile, block));
        add();
      }
      finish(tile);
      store(tile);
    }
  }

 private:
  static constexpr int kWarpgroups = Shared::kWarpgroups;
  static constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
  static constexpr int kRows = Shared::kRows;
  static constexpr int kWeighedRows = kRows / kWarpgroups;
  static constexpr int kScores = kWeighedRows / 2;
  static constexpr int kRanks = kWeighedRows / 4;
  static constexpr int kKeySteps = Shared::kHeadDim / 16 / kWarpgroups;
  static constexpr int kBands = Shared::kValueDim / kWarpgroupRows / kWarpgroups;  // of O's channels
  static constexpr int kBandSteps = kDecodeKeys / 16;
  static constexpr int kBatch = kBands * kRows > 128 ? 2 : 4;  // as O leaves registers
  static constexpr int kBarrier = 1;

  // A thread's rows are its accumulators' columns, and have their ranks.
  __device__ __forceinline__ int output_row(int rank) const {
    return column_of_rank(thread_.lane, rank);
  }
  __device__ __forceinline__ int weighed_row(int rank) const {
    return thread_.warpgroup * kWeighedRows + output_row(rank);
  }

  __device__ __forceinline__ int fresh_thread() const {
    return kWarpThreads * (4 * thread_.warpgroup + thread_.warp) + (ptx::fresh_lane() & (kWarpThreads - 1));
  }

  static __device__ __forceinline__ void meet() {
    ptx::named_sync(kBarrier, kThreads);
  }

  template <typename Query>
  __device__ __forceinline__ void write_queries(const serving::RequestTile& tile) {
    constexpr int kLanes = kThreads / kRows;
    const serving::Tiler& tiler = params_.schedule.tiler;
    const int thread = fresh_thread();
    const int index = thread / kLanes;
    const TileRow at = tiler.row(tile, 0, index);
    QueryRow<Query, Shared::kHeadDim, kLanes> row(row_of<Query>(params_.q, tile.batch, at.head, at.token),
                                                  at.exists ? params_.kv[sm90::kK].channels : 0,
                                                  thread % kLanes);
    const Range seen = tiler.visible(tile, 0, index, 0);
    const float factor = row.convert();
    row.write(shared_.q, index);
    if (thread % kLanes == 0) {
      rows_.score_factor[index] = factor;
      rows_.seen[index] = seen;
    }
  }

  __device__ __forceinline__ void start(const serving::RequestTile& tile) {
    if (std::is_same_v<T, __nv_bfloat16> && params_.quantised_q) {
      write_queries<uint8_t>(tile);
    } else {
      write_queries<T>(tile);
    }
    ptx::fence_async_shared();
    meet();
    clear(o_);
    clear(sum_);
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) reference_[rank] = -FLT_MAX;  // -inf less -inf would be NaN
  }

  __device__ __forceinline__ void score() {
    shared_.k_ring.wait_landed(at_);
    if constexpr (kWarpgroups == 1) {
      multiply_keys<0>(scores_);
    } else if (thread_.warpgroup == 0) {
      score_half<0>();
    } else {
      score_half<1>();
    }
    if constexpr (kWarpgroups > 1) {
      meet();
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        scores_[i] += Vector<float>(traded(thread_.warpgroup, i / 4)).element[i % 4];
    }
    if constexpr (!std::is_same_v<T, __half>) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores_[i] *= rows_.score_factor[weighed_row(fragment_rank(i))];
    }
  }

  __device__ __forceinline__ Vector<float>& traded(int receiver, int four) const {
    return shared_.traded[receiver][four][kWarpThreads * thread_.warp + thread_.lane];
  }

  // Keeps the warpgroup's own rows' part, and leaves the others' for the other warpgroup.
  template <int kWarpgroup>
  __device__ __forceinline__ void score_half() {
    float partial[2 * kScores];
    multiply_keys<kWarpgroup * kKeySteps>(partial);
#pragma unroll
    for (int i = 0; i < kScores; i += 4) {
      const float* others = &partial[(1 - kWarpgroup) * kScores + i];
      traded(1 - kWarpgroup, i / 4) = {others[0], others[1], others[2], others[3]};
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores_[i] = partial[kWarpgroup * kScores + i];
  }

  // Over the warpgroup's channels. A word holds four of them for one key.
  template <int kFirstStep>
  __device__ __forceinline__ void multiply_keys(float (&products)[kRows / 2]) {
    const sm90::OverColumns<kRows> q{shared_.q.address()};
    const uint32_t q_first = q.first();
    const auto& keys = shared_.k[at_.stage()];
    widen_and_multiply<kKeySteps, kBatch>(
        [&](int step, uint32_t* words) {
          ptx::load_matrices(words,
                             keys.piece(kWarpRows * thread_.warp, (kFirstStep + step) / 2, thread_.lane));
        },
        [](uint32_t first_key, uint32_t second_key) {
          const uint4 eight = widen_e4m3<__half>({first_key, second_key});
          return Vector<uint32_t>{eight.x, eight.z, eight.y, eight.w};
        },
        [&](int step, const uint32_t* wide) {
          ptx::wgmma<__half, false>(products, wide, q.descriptor(q_first, kFirstStep + step), step > 0);
        });
    __syncwarp();
    if constexpr (!Shared::kMla) shared_.k_ring.release_if(at_, thread_.lane == 0);
    ptx::wgmma_wait<0>();
    ptx::pin(products);
  }

  __device__ __forceinline__ void mask(int first_key) {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const Range seen = rows_.seen[weighed_row(fragment_rank(i))];
      if (!seen.holds(first_key + thread_.row(fragment_half(i)))) scores_[i] = -kInfinity;
    }
  }

  // The references stay until a weight would be too large. The vote on that also shows that every warp has
  // done with the last block's P.
  __device__ __forceinline__ void weigh(float scale_log2) {
    float jump = 0;
#pragma unroll
    for (int i = 0; i < kScores; ++i) jump = fmaxf(jump, scores_[i] - reference_[fragment_rank(i)]);
    const bool jumps = jump * scale_log2 > OnlineSoftmax::kLargestJumpLog2;
    if (__builtin_expect(ptx::named_any(kBarrier, kThreads, jumps), 0)) raise(scale_log2);

#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores_[i] = ptx::exp2((scores_[i] - reference_[fragment_rank(i)]) * scale_log2);
      sum_[fragment_rank(i)] += scores_[i];
    }
    uint32_t pairs[kScores / 2];
    round_all<__half>(pairs, scores_);
    const int lane = thread_.lane;
    const uint32_t to = shared_.p.address(thread_.warpgroup * kWeighedRows) +
                        chunk_offset(kRows, lane / 16 * 8 + lane % 8, 2 * thread_.warp + lane / 8 % 2);
#pragma unroll
    for (int first = 0; first < kWeighedRows; first += 16)
      ptx::store_matrices_transposed(to + first * kSlabRowBytes, &pairs[first / 4]);
    ptx::fence_async_shared();
    meet();
  }

  // Raises every reference to the block's maximum.
  __device__ __forceinline__ void raise(float scale_log2) {
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      const float top = max_across<kWarpThreads, 4>(
          fmaxf(scores_[element_of_rank(rank, 0)], scores_[element_of_rank(rank, 1)]));
      if (thread_.lane < 4) rows_.of_warp[thread_.warp][weighed_row(rank)] = top;
    }
    meet();
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      float raised = reference_[rank];
#pragma unroll
      for (int warp = 0; warp < 4; ++warp) raised = fmaxf(raised, rows_.of_warp[warp][weighed_row(rank)]);
      const float correction = ptx::exp2((reference_[rank] - raised) * scale_log2);
      reference_[rank] = raised;
      sum_[rank] *= correction;
      if (thread_.lane < 4 && thread_.warp == 0) rows_.output_factor[weighed_row(rank)] = correction;
    }
    meet();
    scale_output();
  }

  __device__ __forceinline__ void scale_output() {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const float factor = rows_.output_factor[output_row(fragment_rank(i))];
#pragma unroll
      for (int band = 0; band < kBands; ++band) o_[band][i] *= factor;
    }
  }

  // Of the warp's 16 channels in one of the warpgroup's bands, for the lane's key among 32.
  __device__ __forceinline__ uint32_t value_address(int band, int first_key) const {
    static_assert(kWarpgroups == 1 || kBands % 2 == 0);
    return shared_.values(at_).address(first_key, thread_.warpgroup * (kBands / 2) + band / 2) +
           chunk_offset(kDecodeKeys, thread_.lane, band % 2 * 4 + thread_.warp);
  }

  // Slots past the last key may be NaN, which a weight of zero would not hide.
  __device__ __forceinline__ void clear_values(int keys) {
#pragma unroll
    for (int first = 0; first < kDecodeKeys; first += kWarpThreads) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        if (first + thread_.lane >= keys) ptx::store_shared(value_address(band, first), {});
      }
    }
    ptx::fence_async_shared();  // TMA writes there next
    __syncwarp();
  }

  // A word holds two channels of two keys. The even channel takes the thread's first row of O', and the odd
  // one its second.
  __device__ __forceinline__ void add() {
    const sm90::OverColumns<kRows> p{shared_.p.address()};
    const uint32_t p_first = p.first();
    pin_output();
    widen_and_multiply<kBands * kBandSteps, kBatch>(
        [&](int step, uint32_t* words) {
          ptx::load_matrices_transposed(words, value_address(step / kBandSteps, step % kBandSteps * 16));
        },
        [](uint32_t first_keys, uint32_t later_keys) {
          constexpr uint32_t kByChannel = 0x3120;
          const uint4 eight = widen_e4m3<__half>(
              {ptx::permute_bytes(first_keys, 0, kByChannel), ptx::permute_bytes(later_keys, 0, kByChannel)});
          return Vector<uint32_t>{eight.x, eight.y, eight.z, eight.w};
        },
        [&](int step, const uint32_t* wide) {
          ptx::wgmma<__half, false>(o_[step / kBandSteps], wide, p.descriptor(p_first, step % kBandSteps),
                                    true);
        });
    __syncwarp();
    shared_.value_ring().release_if(at_, thread_.lane == 0);
    ptx::wgmma_wait<0>();
    pin_output();
  }

  __device__ __forceinline__ void pin_output() {
#pragma unroll
    for (int band = 0; band < kBands; ++band) ptx::pin(o_[band]);
  }

  // A thread for each row stores the state of its softmax, and finds where its O goes.
  __device__ __forceinline__ void finish(const serving::RequestTile& tile) {
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      const float sum = sum_across<kWarpThreads, 4>(sum_[rank]);
      if (thread_.lane < 4) rows_.of_warp[thread_.warp][weighed_row(rank)] = sum;
      if (thread_.lane < 4 && thread_.warp == 0) rows_.reference[weighed_row(rank)] = reference_[rank];
    }
    meet();
    if (const int index = fresh_thread(); index < kRows) {
      OnlineSoftmax softmax;
#pragma unroll
      for (int warp = 0; warp < 4; ++warp) softmax.sum[0] += rows_.of_warp[warp][index];
      if (softmax.sum[0] != 0) softmax.reference[0] = rows_.reference[index];
      const TileRow row = params_.schedule.tiler.row(tile, 0, index);
      rows_.output_factor[index] = serving::finish_row(params_, tile, row, softmax, 0, 0);
      void* output = row_of<T>(params_.out.o, tile.batch, row.head, row.token);
      if (tile.plan.splits > 1) output = serving::split_row(params_, tile, row);
      rows_.output[index] = row.exists ? output : nullptr;
    }
    meet();
  }

  __device__ __forceinline__ void store(const serving::RequestTile& tile) {
    scale_output();
    if (uniform(tile.plan.splits) > 1) {
      store_as<float2>([](float even, float odd) { return float2{even, odd}; });
    } else {
      store_as<uint32_t>([](float even, float odd) { return round_pair<T>(even, odd); });
    }
    __syncwarp();
  }

  template <typename Pair, typename Round>
  __device__ __forceinline__ void store_as(Round round) const {
    constexpr int kBandPairs = kWarpgroupRows / 2;
    const int first_pair = thread_.warpgroup * kBands * kBandPairs + thread_.quad();
#pragma unroll
    for (int rank = 0; rank < kRows / 4; ++rank) {
      Pair* row = static_cast<Pair*>(rows_.output[output_row(rank)]);
      const int pairs = row != nullptr ? params_.out.value_dim / 2 : 0;
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const int pair = first_pair + band * kBandPairs;
        if (pair < pairs)
          __stwb(row + pair, round(o_[band][element_of_rank(rank, 0)], o_[band][element_of_rank(rank, 1)]));
      }
    }
  }

  const sm90::ServingParams& params_;
  Shared& shared_;
  QueryRows<kRows>& rows_;
  const sm90::ConsumerThread thread_;
  sm90::Cursor<Shared::kStages> at_;

  float reference_[kRanks];  // an unscaled score
  float sum_[kRanks];        // over this thread's keys only
  float scores_[kScores];
  float o_[kBands][kRows / 2];
};

}  // namespace attnbench::kernels::fp8
