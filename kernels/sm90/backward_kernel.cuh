// The Hopper backward kernels: persistent and warp-specialised, on TMA and wgmma.
//
//   Warp 0    draws tiles from a counter, publishes each in the queue, and streams the blocks that make S.
//   Warp 1    follows the queue, and loads each tile's resident rows.
//   Warp 2    follows the queue, and streams the blocks that make dP.
//   Warp 3    announces late deltas, or with warp 1 looks after dQ's sums: backward_upkeep.cuh.
//   The rest  are consumer warpgroups, which multiply: backward_consumer.cuh, backward_all.cuh or
//             backward_wide.cuh.
//
// A loader waits for a stage's "empty" barrier, at which each consumer warp arrives after its last product
// with the stage. Consumers wait for its "full" barrier, which TMA completes.
#pragma once

#include "plan/card.hpp"
#include "sm90/backward_all.cuh"
#include "sm90/backward_consumer.cuh"
#include "sm90/backward_shared.cuh"
#include "sm90/backward_upkeep.cuh"
#include "sm90/backward_wide.cuh"

namespace attnbench::kernels::sm90 {

// kWhich names the pair's tensor on the side of the keys.
template <bool kResident, KeyTensor kWhich, typename Shared>
__device__ __forceinline__ TokenSource source_of(const BackwardParams& params, const Tile& tile) {
  const TensorPair& pair = kResident ? params.resident : params.streamed;
  return {kWhich == kK ? pair.score : pair.dp, kResident == Shared::kKeysResident ? params.bounded : nullptr,
          kWhich, tile.batch};
}

template <typename Shared, typename Block, int kStatistics, int kStages>
__device__ __forceinline__ void stream_blocks(const BackwardWork& work, const Tile& tile,
                                              const TokenSource& source, const float* statistic,
                                              Block* stages, StreamState<kStatistics, kStages>& state,
                                              Cursor<kStages>& at) {
  constexpr int kStatisticBytes = Shared::kKeysResident ? sizeof(state.statistic[0]) : 0;
  const Pattern pattern = Shared::pattern_of(work);
  ptx::Corner corner{0, work.streamed_head<Shared::kKeysResident>(tile, 0), 0, tile.batch};
#pragma unroll 1
  for (int query_head = 0; query_head < work.query_heads; ++query_head, ++corner.head) {
#pragma unroll 1
    for (int block = 0; block < tile.blocks;
         block = tile.next_block(block, Shared::kWidth, pattern), at.advance()) {
      corner.token = tile.first_column(block, Shared::kWidth) - source.first;
      const uint32_t barrier = state.ring.claim(at, Block::kBytes + kStatisticBytes);
      stages[at.stage()].load(*source.map, corner, barrier, ptx::cache_policy(false));
      if constexpr (Shared::kKeysResident) {
        ptx::load_bytes(
            ptx::shared_address(state.statistic[at.stage()]),
            statistic + work.statistics.row(corner.batch * work.heads + corner.head, corner.token),
            kStatisticBytes, barrier);
      }
    }
  }
}

template <typename Shared>
__device__ __forceinline__ void load_resident(const BackwardParams& params, Shared& shared, const Tile& tile,
                                              Cursor<Shared::kResidentStages>& at) {
  constexpr int kStatisticBytes = Shared::kKeysResident ? 0 : sizeof(shared.resident_statistic[0]);
  const BackwardWork& work = params.work;
  const TokenSource score = source_of<true, kK, Shared>(params, tile);
  const TokenSource dp = source_of<true, kV, Shared>(params, tile);
  const ptx::Corner corner{0, work.resident_head<Shared::kKeysResident>(tile), tile.first_token - score.first,
                           tile.batch};
  const bool needs_o = Shared::kDeltas != Deltas::kRead && work.late_deltas.stored != nullptr;
  const bool loads_o = Shared::kDeltas == Deltas::kFromShared && needs_o;
  if (needs_o && !loads_o) prefetch_tile<Shared::kValueDim>(params.o, corner);
  if (Shared::kResidentStages == 1 && !Shared::kResidentInRegisters && at.count > 0) {
    // The buffer is busy until this tile's predecessor ends. Meanwhile, bring the rows as far as L2.
    prefetch_tile<Shared::kHeadDim>(*score.map, corner);
    prefetch_tile<Shared::kValueDim>(*dp.map, corner);
  }
  const uint32_t barrier =
      shared.resident_ring.claim(at, sizeof(shared.resident_score[0]) +
                                         (loads_o ? 2 : 1) * sizeof(shared.resident_dp[0]) + kStatisticBytes);
  shared.resident_score[at.stage()].load(*score.map, corner, barrier, ptx::cache_policy(true));
  shared.resident_dp[at.stage()].load(*dp.map, corner, barrier, ptx::cache_policy(true));
  if constexpr (Shared::kDeltas == Deltas::kFromShared) {
    if (loads_o) shared.o[at.stage()].load(params.o, corner, barrier, ptx::cache_policy(true));
  }
  if constexpr (!Shared::kKeysResident) {
#pragma unroll 1
    for (int row = 0; row < Shared::kRows; row += kWarpgroupRows) {
      // A warpgroup outside the head has no rows, and may be given any.
      const int token = clamped(tile.first_token + row, 0, work.statistics.padded_seq - kWarpgroupRows);
      const int64_t index = work.statistics.row(tile.batch * work.heads + tile.head, token);
      auto& statistic = shared.resident_statistic[at.stage()];
      constexpr int kBytes = kWarpgroupRows * sizeof(float);
      ptx::load_bytes(ptx::shared_address(&statistic[0][row]), work.statistics.lse_log2 + index, kBytes,
                      barrier);
      ptx::load_bytes(ptx::shared_address(&statistic[1][row]), work.statistics.delta + index, kBytes,
                      barrier);
    }
  }
  at.advance();
}

// Tells the next kernel of each tile's deltas. The consumers would lose time to the fence that this takes.
template <typename Shared>
__device__ __forceinline__ void announce_deltas(const LateDeltas& deltas, Shared& shared) {
  if (deltas.stored == nullptr) return;
  Cursor<1> at;
  shared.queue.follow([&](const Tile&) {
    shared.delta_ring.wait_full(at);
    shared.delta_ring.release(at, 0);
    ptx::count_done(deltas.stored);
  });
}

// The kernel that makes them has started all its CTAs by now.
__device__ __forceinline__ void await_deltas(const LateDeltas& deltas) {
  if (deltas.stored == nullptr) return;
  while (ptx::read_count(deltas.stored) != deltas.tiles) {
  }
  ptx::fence_async_global();
}

template <typename T, typename Shared>
__device__ __forceinline__ void produce(const BackwardParams& params, Shared& shared, int warp, int lane) {
  constexpr bool kAddsDq = Shared::kGradients == Gradients::kAll;
  const BackwardWork& work = params.work;
  if (warp == 0) {
    Cursor<Shared::kScoreStages> at;
    shared.queue.lead(work.schedule, Shared::pattern_of(work), work.tile_counter, Shared::kWidth, lane,
                      [&](const Tile& tile) {
                        stream_blocks<Shared>(work, tile, source_of<false, kK, Shared>(params, tile),
                                              work.statistics.lse_log2, shared.score_block, shared.score, at);
                      });
  } else if (warp == 1) {
    Cursor<Shared::kResidentStages> at;
    const auto load = [&](const Tile& tile) { load_resident(params, shared, tile, at); };
    if constexpr (kAddsDq) {
      zero_sums_ahead(work, shared, lane, load);
    } else {
      if (ptx::elect_one()) shared.queue.follow(load);
    }
  } else if (warp == 2) {
    if (!ptx::elect_one()) return;
    if constexpr (Shared::kKeysResident && !kAddsDq) await_deltas(work.late_deltas);
    Cursor<Shared::kDpStages> at;
    shared.queue.follow([&](const Tile& tile) {
      stream_blocks<Shared>(work, tile, source_of<false, kV, Shared>(params, tile), work.statistics.delta,
                            shared.dp_block, shared.dp, at);
    });
  } else if constexpr (kAddsDq) {
    finish_sums_behind<T>(work, shared, lane);
  } else if constexpr (Shared::kDeltas != Deltas::kRead) {
    if (ptx::elect_one()) announce_deltas(work.late_deltas, shared);
  }
}

template <typename Shared>
__device__ __forceinline__ void set_up(const BackwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    shared.queue.init(lane);
  } else if (warp == 1 && lane == 0) {
    shared.score.ring.init(1, Shared::kConsumerWarps);
    shared.dp.ring.init(1, Shared::kConsumerWarps);
    shared.resident_ring.init(1, Shared::kConsumerWarps);
    shared.exchange_ring.init(4, 4);
    shared.delta_ring.init(Shared::kConsumerWarps, 1);
    shared.out_of_tiles = 0;
  } else if (warp == 2 && lane < 2) {
    const TensorPair& pair = lane == 0 ? params.resident : params.streamed;
    ptx::prefetch_map(pair.score);
    ptx::prefetch_map(pair.dp);
  } else if ((Shared::kFeatures & kDropout) != 0 && warp == 3 && lane == 0) {
    shared.dropout_key = params.work.pattern.dropout_key();
  }
  ptx::fence_mbarrier_init();
  __syncthreads();
}

template <typename T, typename Variant>
__global__ void __launch_bounds__(BackwardShared<Variant>::Warps::kThreads, 1)
    backward_kernel(const __grid_constant__ BackwardParams params) {
  using Shared = BackwardShared<Variant>;
  Shared& shared = shared_memory<Shared>();
  const int warp = uniform(threadIdx.x / kWarpThreads);
  const int lane = threadIdx.x % kWarpThreads;
  set_up(params, shared, warp, lane);
  if (params.follows_prepare) {
    ptx::wait_for_prerequisite();
    ptx::launch_dependents();  // the next kernel's CTAs move in as these end
  }

  if (warp < 4) {
    Shared::Warps::become_producer();
    produce<T>(params, shared, warp, lane);
    // The stream takes this kernel's end for the end of the one that it overlaps. Warp 3 sees to that.
    if (blockIdx.x == 0 && warp == 3) ptx::wait_for_prerequisite();
  } else {
    Shared::Warps::become_consumer();
    const ConsumerThread thread{warp / 4 - 1, warp % 4, lane};
    if constexpr (Shared::kGradients == Gradients::kDkDvWide) {
      if (thread.warpgroup == 0) {
        WideConsumer<T, Shared, true>(params.work, shared, thread).run();
      } else {
        WideConsumer<T, Shared, false>(params.work, shared, thread).run();
      }
    } else if constexpr (Shared::kGradients == Gradients::kAll) {
      AllGradientsConsumer<T, Shared>(params.work, shared, thread).run();
    } else {
      BackwardConsumer<T, Shared>(params.work, shared, thread).run();
    }
  }
}

template <typename Variant>
CompiledKernel<BackwardConfig> compile_backward(const char* name) {
  return {name,
          Variant::kConfig,
          BackwardShared<Variant>::Warps::kThreads,
          sizeof(BackwardShared<Variant>),
          {reinterpret_cast<const void*>(backward_kernel<__half, Variant>),
           reinterpret_cast<const void*>(backward_kernel<__nv_bfloat16, Variant>)}};
}

}  // namespace attnbench::kernels::sm90
