// MLA decode on Hopper: 64 rows against one wide KV head, whose first channels are also V.
//
// O alone fills half of an SM's registers, so the warpgroups share out the steps instead of the rows:
//
//   Warpgroup 0     draws tiles, and loads and finishes blocks: sm90/serving_producer.cuh.
//   Warpgroup 1     holds most of Q in registers, writes P to shared memory, and arrives at "weighed".
//   Warpgroups 2, 3 each add P V to half of O's columns, and release the block and its P.
//
// If block j + 1 has arrived, P V(j) waits until Q K(j + 1)' is nearly done, and so runs under its softmax.
#pragma once

#include "mla/decode_params.hpp"
#include "plan/card.hpp"
#include "serving/store.cuh"
#include "sm90/serving_producer.cuh"

namespace attnbench::kernels::mla {

using serving::RequestTile;
using sm90::ConsumerThread;
using sm90::ServingParams;

template <typename Variant>
struct DecodeShared {
  static constexpr int kHeadDim = Variant::kConfig.head_dim;
  static constexpr int kValueDim = Variant::kConfig.value_dim;
  static constexpr bool kQuantised = false;
  static constexpr bool kBackwards = false;
  static constexpr bool kTakesFewRows = false;
  static constexpr int kCtas = Variant::kConfig.ctas;
  static constexpr int kBlockKeys = mla::kBlockKeys;
  static constexpr int kStages = 3;
  static constexpr int kFinishingWarps = 2;
  static constexpr int kThreads = 4 * kWarpgroupThreads;
  static constexpr int kProducerRegisters = 40;
  static constexpr int kScorerRegisters = 152;
  static constexpr int kAdderRegisters = 160;
  static_assert(kProducerRegisters + kScorerRegisters + 2 * kAdderRegisters <= 65536 / kWarpgroupThreads);
  static constexpr int kHeldColumns = 384;  // of Q, in the scorer's registers

  using Queue = sm90::ServingQueue<1, kStages>;
  using KTile = sm90::CacheTile<kBlockKeys, kHeadDim, sm90::Stored::k16Bit, kCtas == 2>;
  using PTile = sm90::SharedTile<kWarpgroupRows, kBlockKeys>;
  using ByRows = float2[kWarpgroupRows / 2];  // as four neighbouring threads hold them

  KTile k[kStages];
  PTile p[kStages];
  sm90::SharedTile<kWarpgroupRows, kHeadDim - kHeldColumns> rest_of_q;
  Queue queue;
  ByRows correction[kStages];  // of O, before the block is added
  ByRows factor[kStages];      // of O, after a tile's last block

  sm90::LandingRing<kStages> k_ring;  // released by each adding warp of the cluster
  uint64_t scoring[kStages];          // each scoring warp arrives at these two
  uint64_t weighed[kStages];
  uint64_t tile_ending;
  serving::SharedSchedule<sm90::kSchedulingWarps> schedule;

  // Of the tile's rows, which are one group.
  static __device__ __forceinline__ int first_row() { return blockIdx.x % kCtas * kWarpgroupRows; }
};

template <typename T, typename Shared>
class Scorer {
 public:
  __device__ __forceinline__ Scorer(const ServingParams& params, Shared& shared, ConsumerThread thread)
      : params_(params), shared_(shared), thread_(thread) {}

  __device__ __forceinline__ void run() {
    for (sm90::TileReader tiles(shared_.queue, 0); tiles.blocks() > 0; tiles.next()) {
      load_q(tiles.tile());
      softmax_ = {};
#pragma unroll 1
      for (int block = 0; block < tiles.blocks(); ++block, at_.advance()) {
        score();
        weigh(tiles.tile(), block, tiles.unmasked(block));
        if (__builtin_expect(block == tiles.blocks() - 1, 0)) finish(tiles.tile());
        ptx::fence_async_shared();
        __syncwarp();
        ptx::mbarrier_arrive_if(ptx::shared_address(&shared_.weighed[at_.stage()]), thread_.lane == 0);
      }
    }
  }

 private:
  static constexpr int kHeldColumns = Shared::kHeldColumns;
  static constexpr int kOtherColumns = Shared::kHeadDim - kHeldColumns;
  static constexpr int kHeldParts = kHeldColumns / kOtherColumns;
  static_assert(kHeldColumns % kOtherColumns == 0);

  __device__ __forceinline__ TileRow row(const RequestTile& tile, int half) const {
    return params_.schedule.tiler.row(tile, 0, Shared::first_row() + thread_.row(half));
  }

  __device__ __forceinline__ void sync_warpgroup() const {
    ptx::named_sync(1, kWarpgroupThreads);
  }

  // Q passes through its tile in shared memory, and the last part stays there. Two lanes copy a row.
  __device__ __forceinline__ void load_q(const RequestTile& tile) {
    const int lane = ptx::fresh_lane();
    const int own_row = kWarpRows * thread_.warp + lane / 2;
    const int own_chunk = lane % 2;
    const TileRow at = params_.schedule.tiler.row(tile, 0, Shared::first_row() + own_row);
    const T* from = row_of<T>(params_.q, tile.batch, at.head, at.exists ? at.token : 0) + 8 * own_chunk;
    const int columns = at.exists ? params_.kv[sm90::kK].channels - 8 * own_chunk : 0;
#pragma unroll
    for (int column = kOtherColumns; column < Shared::kHeadDim; column += kSlabColumns) {
      if (column < columns) ptx::prefetch_line(from + column);
    }
    sync_warpgroup();  // every warp has done with the last tile's
#pragma unroll
    for (int first = 0; first < Shared::kHeadDim; first += kOtherColumns) {
#pragma unroll 4
      for (int column = 0; column < kOtherColumns; column += 16) {
        ptx::copy_async(
            shared_.rest_of_q.address() + chunk_offset(kWarpgroupRows, own_row, column / 8 + own_chunk),
            from + first + column, first + column < columns);
      }
      ptx::wait_copies();
      __syncwarp();
      if (first == kHeldColumns) break;
      shared_.rest_of_q.read_rows(q_[first / kOtherColumns], kWarpRows * thread_.warp, lane);
      __syncwarp();
    }
    ptx::fence_async_shared();
    sync_warpgroup();
  }

  __device__ __forceinline__ void score() {
    using Keys = sm90::OverColumns<kBlockKeys>;
    const uint32_t offset = at_.stage() * Shared::KTile::kBytes;
    shared_.k_ring.wait_full(at_);
    const auto keys = [&](int part) {
      return Keys{shared_.k[0].address(0, part * slab_count(kOtherColumns)), offset};
    };
    ptx::wgmma_fence();
#pragma unroll
    for (int part = 0; part < kHeldParts; ++part)
      sm90::multiply<T, kOtherColumns>(scores_, q_[part], keys(part), part > 0);
    ptx::wgmma_commit();
    sm90::multiply<T, kOtherColumns>(scores_, sm90::OverColumns<kWarpgroupRows>{shared_.rest_of_q.address()},
                                     keys(kHeldParts), true);
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    ptx::mbarrier_arrive_if(ptx::shared_address(&shared_.scoring[at_.stage()]), thread_.lane == 0);
    ptx::wgmma_wait<0>();
    ptx::pin(scores_);
  }

  __device__ __forceinline__ void weigh(const RequestTile& tile, int block, bool unmasked) {
    const ScoreScale scale = params_.out.scale;
    if (__builtin_expect(scale.capped(), 0)) cap_scores<T>(scores_, scale);
    if (__builtin_expect(!unmasked, 0)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        hide_scores(scores_, half,
                    params_.schedule.tiler.visible(tile, 0, Shared::first_row() + thread_.row(half),
                                                   tile.first_column(block, kBlockKeys)),
                    thread_.lane);
      }
    }
    Weigher weigher = softmax_.weigher(scale.log2);
    float correction[2] = {1.F, 1.F};
    // A bet would keep the scores, and leave no registers for one exponential to start under another.
    if (__builtin_expect(!softmax_.covers<T>(scores_, scale.log2), 0))
      softmax_.raise<T>(scores_, weigher, correction);
    write_weights(weigher);
    if (thread_.lane % 4 == 0)
      shared_.correction[at_.stage()][thread_.quad()] = {correction[0], correction[1]};
  }

  __device__ __forceinline__ void write_weights(const Weigher& weigher) {
    const int lane = ptx::fresh_lane() & (kWarpThreads - 1);  // known bits shorten the addresses
#pragma unroll
    for (int i = 0; i < kBlockKeys / 2; ++i) scores_[i] = weigher(scores_[i], i);
#pragma unroll
    for (int step = 0; step < kBlockKeys / 16; ++step) {
      uint32_t pairs[4];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int i = 8 * step + 2 * pair;
        softmax_.sum[fragment_half(i)] += scores_[i] + scores_[i + 1];
        pairs[pair] = round_pair<T>(scores_[i], scores_[i + 1]);
      }
      ptx::store_matrices(shared_.p[at_.stage()].piece(kWarpRows * thread_.warp, step, lane), pairs);
    }
  }

  __device__ __forceinline__ void finish(const RequestTile& tile) {
    softmax_.finish();
    const float2 factor{serving::finish_row(params_, tile, row(tile, 0), softmax_, 0, thread_.lane),
                        serving::finish_row(params_, tile, row(tile, 1), softmax_, 1, thread_.lane)};
    if (thread_.lane % 4 == 0) shared_.factor[at_.stage()][thread_.quad()] = factor;
  }

  const ServingParams& params_;
  Shared& shared_;
  const ConsumerThread thread_;
  sm90::Cursor<Shared::kStages> at_;
  OnlineSoftmax softmax_;
  uint32_t q_[kHeldParts][kOtherColumns / 4];
  float scores_[kBlockKeys / 2];
};

template <typename T, typename Shared>
class Adder {
 public:
  __device__ __forceinline__ Adder(const ServingParams& params, Shared& shared, ConsumerThread thread)
      : params_(params), shared_(shared), thread_(thread) {}

  __device__ __forceinline__ void run() {
    sm90::for_each_tile(shared_.queue, [&](const RequestTile& tile) {
      const int blocks = uniform(tile.blocks);
#pragma unroll 1
      for (int block = 0; block < blocks; ++block) {
        const bool last = block == blocks - 1;
        ptx::mbarrier_wait(ptx::shared_address(&shared_.weighed[at_.stage()]), at_.parity());
        const float2 correction = shared_.correction[at_.stage()][thread_.quad()];
        if (block > 0 && __any_sync(kAllLanes, correction.x != 1.F || correction.y != 1.F)) scale(correction);
        if (!last) let_next_scores_pass();
        add(block > 0);
        if (last) scale(shared_.factor[at_.stage()][thread_.quad()]);
        __syncwarp();
        release();
      }
      store(tile);
    });
  }

 private:
  static constexpr int kColumns = Shared::kValueDim / 2;

  __device__ __forceinline__ int first_column() const {
    return thread_.warpgroup * kColumns;
  }
  __device__ __forceinline__ void scale(float2 factor) {
    scale_rows(o_, {factor.x, factor.y});
  }

  __device__ __forceinline__ void release() {
    if constexpr (Shared::kCtas == 1) return shared_.k_ring.release(at_, thread_.lane);
    if (thread_.lane < Shared::kCtas)
      ptx::remote_arrive(ptx::in_cta(ptx::shared_address(&shared_.k_ring.empty[at_.stage()]), thread_.lane));
    __syncwarp();
    at_.advance();
  }

  __device__ __forceinline__ void let_next_scores_pass() const {
    sm90::Cursor next = at_;
    next.advance();
    if (__all_sync(kAllLanes, ptx::mbarrier_test(shared_.k_ring.full_barrier(next), next.parity())))
      ptx::mbarrier_wait(ptx::shared_address(&shared_.scoring[next.stage()]), next.parity());
  }

  __device__ __forceinline__ void add(bool accumulate) {
    const sm90::OverColumns<kWarpgroupRows> p{shared_.p[0].address(), at_.stage() * Shared::PTile::kBytes};
    const sm90::OverRows<kBlockKeys> v{shared_.k[0].address(0, slab_count(first_column())),
                                       at_.stage() * Shared::KTile::kBytes};
    ptx::pin(o_);
    ptx::wgmma_fence();
    sm90::multiply_in_halves<T, kBlockKeys>(o_, p, v, accumulate);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(o_);
  }

  __device__ __forceinline__ void store(const RequestTile& tile) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TileRow row = params_.schedule.tiler.row(tile, 0, Shared::first_row() + thread_.row(half));
      serving::store_row<T, false>(params_, tile, row, o_, first_column(), half, thread_.lane);
    }
    __syncwarp();
  }

  const ServingParams& params_;
  Shared& shared_;
  const ConsumerThread thread_;
  sm90::Cursor<Shared::kStages> at_;
  float o_[kColumns / 2];
};

template <typename T, typename Shared>
__device__ __forceinline__ void finish_blocks(const ServingParams& params, Shared& shared, int warp,
                                              int lane) {
  sm90::Cursor<Shared::kStages> at;
  sm90::for_each_tile(shared.queue, [&](const RequestTile& tile) {
    const int blocks = uniform(tile.blocks);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, at.advance()) {
      shared.k[at.stage()].template finish<T, Shared::kFinishingWarps>(tile, block, true, shared.k_ring, at,
                                                                       warp, lane);
      // A pair has half as many keys in flight as two lone CTAs.
      if (Shared::kCtas == 2 && warp == 0)
        Shared::KTile::prefetch(params, tile, block + Shared::kStages, lane);
    }
  });
}

template <typename Shared>
__device__ __forceinline__ void set_up(const ServingParams& params, Shared& shared, int warp, int lane) {
  if (warp == 4) {
    sm90::prefetch_tables(params, lane);
  } else if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane == 0) {
    shared.k_ring.init(Shared::kFinishingWarps, 8 * Shared::kCtas, params.box_keys == 0);
  } else if (warp == 2 && lane < Shared::kStages) {
    ptx::mbarrier_init(ptx::shared_address(&shared.scoring[lane]), 4);
    ptx::mbarrier_init(ptx::shared_address(&shared.weighed[lane]), 4);
  } else if (warp == 3 && lane == 0) {
    ptx::mbarrier_init(ptx::shared_address(&shared.tile_ending), 1);
    if (params.box_keys != 0) ptx::prefetch_map(params.kv_map[sm90::kK]);
  }
  ptx::fence_mbarrier_init();
  __syncthreads();
  if constexpr (Shared::kCtas == 2) ptx::cluster_sync();
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(DecodeShared<Variant>::kThreads, 1)
    decode_kernel(const __grid_constant__ ServingParams params) {
  using Shared = DecodeShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  if (warp >= 4) sm90::start_tiles<1, Shared::kCtas>(params, shared, warp - 4);

  if (warp < 4) {
    ptx::shrink_registers<Shared::kProducerRegisters>();
    if (warp == 0) {
      sm90::draw_tiles<1, Shared::kCtas>(params, shared);
    } else if (warp == 1) {
      auto at = sm90::load_keys(params, shared, lane);
      // A CTA must stay until its peer's last releases have reached it.
      for (int stage = 0; Shared::kCtas == 2 && stage < Shared::kStages; ++stage, at.advance())
        shared.k_ring.wait_empty(at);
    } else {
      finish_blocks<T>(params, shared, warp - 2, lane);
    }
  } else if (warp < 8) {
    ptx::grow_registers<Shared::kScorerRegisters>();
    Scorer<T, Shared>(params, shared, {0, warp % 4, lane}).run();
  } else {
    ptx::grow_registers<Shared::kAdderRegisters>();
    Adder<T, Shared>(params, shared, {warp / 4 - 2, warp % 4, lane}).run();
  }
}

template <typename Variant>
CompiledKernel<DecodeConfig> compile_decode(const char* name) {
  return {name,
          Variant::kConfig,
          DecodeShared<Variant>::kThreads,
          sizeof(DecodeShared<Variant>),
          {reinterpret_cast<const void*>(decode_kernel<__half, Variant>),
           reinterpret_cast<const void*>(decode_kernel<__nv_bfloat16, Variant>)}};
}

}  // namespace attnbench::kernels::mla
