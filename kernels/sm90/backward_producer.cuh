// The backward kernels' producer warps: one for each streamed tensor, and one for the kept rows.
#pragma once

#include "sm90/backward_shared.cuh"

namespace attnbench::kernels::sm90 {

template <typename Shared, int kStatistics, int kStages>
__device__ __forceinline__ void stream_blocks(const BackwardParams& params, const Tile& tile,
                                              const CUtensorMap& map, const float* statistic,
                                              typename Shared::Block* stages,
                                              StreamState<kStatistics, kStages>& state, Cursor<kStages>& at) {
  constexpr int kStatisticBytes = Shared::kKeepsKeys ? sizeof(state.statistic[0]) : 0;
  const auto& sight = sight_of<Shared::kPatterned>(params.pattern);
  ptx::Corner corner{0, tile.kv_head * params.members, 0, tile.batch};
#pragma unroll 1
  for (int member = 0; member < params.members; ++member, ++corner.head) {
#pragma unroll 1
    for (int block = 0; block < tile.blocks;
         block = tile.next_block(block, Shared::kWidth, sight), at.advance()) {
      corner.token = tile.first_column(block, Shared::kWidth);
      const uint32_t barrier = state.ring.claim(at, Shared::Block::kBytes + kStatisticBytes);
      stages[at.stage()].load(map, corner, barrier, ptx::cache_policy(false));
      if constexpr (Shared::kKeepsKeys) {
        ptx::load_bytes(
            ptx::shared_address(state.statistic[at.stage()]),
            statistic + params.buffers.row(corner.batch * params.heads + corner.head, corner.token),
            kStatisticBytes, barrier);
      }
    }
  }
}

template <typename Shared>
__device__ __forceinline__ void load_kept(const BackwardParams& params, Shared& shared) {
  constexpr int kStatisticBytes = Shared::kKeepsKeys ? 0 : sizeof(shared.kept_statistic[0]);
  Cursor<Shared::kKeptStages> at;
  shared.queue.follow([&](const Tile& tile) {
    const ptx::Corner corner{0, tile.head, tile.first_token, tile.batch};
    if (Shared::kKeptStages == 1 && !Shared::kKeptInRegisters && at.count > 0) {
      // The buffer is busy until this tile's predecessor ends. Meanwhile, bring the rows as far as L2.
      prefetch_tile<Shared::kHeadDim>(params.kept.score, corner);
      prefetch_tile<Shared::kHeadDim>(params.kept.dp, corner);
    }
    const uint32_t barrier = shared.kept_ring.claim(at, 2 * Shared::KeptTile::kBytes + kStatisticBytes);
    shared.kept_score[at.stage()].load(params.kept.score, corner, barrier, ptx::cache_policy(true));
    shared.kept_dp[at.stage()].load(params.kept.dp, corner, barrier, ptx::cache_policy(true));
    if constexpr (!Shared::kKeepsKeys) {
#pragma unroll 1
      for (int row = 0; row < Shared::kRows; row += kWarpgroupRows) {
        // A warpgroup outside the head has no rows, and may be given any.
        const int token = clamped(tile.first_token + row, 0, params.buffers.padded_seq - kWarpgroupRows);
        const int64_t index = params.buffers.row(tile.batch * params.heads + tile.head, token);
        auto& statistic = shared.kept_statistic[at.stage()];
        constexpr int kBytes = kWarpgroupRows * sizeof(float);
        ptx::load_bytes(ptx::shared_address(&statistic[0][row]), params.buffers.lse_log2 + index, kBytes,
                        barrier);
        ptx::load_bytes(ptx::shared_address(&statistic[1][row]), params.buffers.delta + index, kBytes,
                        barrier);
      }
    }
    at.advance();
  });
}

template <typename Shared>
__device__ __forceinline__ void produce(const BackwardParams& params, Shared& shared, int warp, int lane) {
  if (warp == 0) {
    Cursor<Shared::kScoreStages> at;
    shared.queue.lead(params.schedule, sight_of<Shared::kPatterned>(params.pattern), params.tile_counter,
                      Shared::kWidth, lane, [&](const Tile& tile) {
                        stream_blocks<Shared>(params, tile, params.streamed.score, params.buffers.lse_log2,
                                              shared.score_block, shared.score, at);
                      });
  } else if (warp == 1) {
    if (ptx::elect_one()) load_kept(params, shared);
  } else if (warp == 2 && ptx::elect_one()) {
    Cursor<Shared::kDpStages> at;
    shared.queue.follow([&](const Tile& tile) {
      stream_blocks<Shared>(params, tile, params.streamed.dp, params.buffers.delta, shared.dp_block,
                            shared.dp, at);
    });
  }
}

}  // namespace attnbench::kernels::sm90
