// The portable kernel for serving batches and paged caches. It has the forward kernel's step, but a CTA stays
// on its SM, and draws tiles from the batch's schedule.
#pragma once

#include "serving/draw.cuh"
#include "serving/store.cuh"
#include "sm80/forward_step.cuh"
#include "sm80/serving_params.hpp"

namespace attnbench::kernels::sm80 {

template <typename Math, typename Variant>
class Serving {
  using G = Geometry<Math, Variant>;
  using T = typename G::T;
  using Rows = WarpRows<Math, G>;

 public:
  static constexpr int kThreads = G::kThreads;

  struct Shared {
    ForwardTiles<G> tiles;
    serving::RequestTile drawn[serving::kDrawTickets];
    int drawn_tiles;
    serving::SharedSchedule<kThreads / kWarpThreads> schedule;
  };

  static const void* entry() { return reinterpret_cast<const void*>(run_kernel<Serving, serving::Params>); }

  __device__ __forceinline__ explicit Serving(const serving::Params& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    const serving::Schedule& schedule = params_.schedule;
    serving::make_schedule<G::kWidth, true>(schedule, shared_.schedule, blockIdx.x, threadIdx.x);
    if (threadIdx.x == kThreads - 1) serving::release_schedule();
    const serving::Queues& queues = shared_.schedule.queues;
    serving::Drawer drawer(queues, blockIdx.x);
    for (bool is_first = true;; is_first = false) {
      if (warp_ == 0) {
        serving::Draw draw{};
        if (is_first) draw = serving::Drawer::first(queues, blockIdx.x, lane_);
        if (draw.tiles == 0) draw = drawer.next(schedule, queues, lane_);
        if (draw.turn >= 0 && lane_ % serving::kTicketLanes == 0)
          draw.write<false>(schedule, G::kWidth, shared_.drawn[draw.turn]);
        if (lane_ == 0) shared_.drawn_tiles = draw.tiles;
      }
      __syncthreads();
      const int tiles = shared_.drawn_tiles;
      if (tiles == 0) return;
#pragma unroll 1
      for (int turn = 0; turn < tiles; ++turn) {
        run_tile(shared_.drawn[turn]);
        __syncthreads();
      }
    }
  }

 private:
  __device__ __forceinline__ void run_tile(const serving::RequestTile& tile) {
    const Share share = tiler_.share(tile, warp_, G::kWidth);
    Rows rows;
    load_q(tile);
    const auto load = [&](int, int block, int stage) {
      load_block(shared_.tiles.k[stage], params_.kv[0], tile, block);
      load_block(shared_.tiles.v[stage], params_.kv[1], tile, block);
    };
    const auto prepare = [&](int stage, bool is_first) {
      shared_.tiles.template prepare<Math>(stage, is_first);
    };
    stream_blocks<G>(tile, 1, Pattern{}, load, prepare, [&](int, int block, int stage) {
      if (!share.blocks.holds(block)) return;
      const auto mask_if_cut = [&](typename Rows::Scores& scores) {
        if (!share.unmasked.holds(block)) mask(scores, tile, block);
      };
      rows.step(shared_.tiles, stage, params_.out.scale, warp_, lane_, mask_if_cut, [](auto&) {});
    });
#pragma unroll
    for (int part = 0; part < G::kTiles; ++part) {
      rows.softmax[part].finish();
      serving::store_rows<T, Math::kInterleaves>(params_, tile, warp_, kWarpRows * part, rows.o[part],
                                                 rows.softmax[part], lane_);
    }
  }

  __device__ __forceinline__ void load_q(const serving::RequestTile& tile) {
    shared_.tiles.q.template load<kThreads>(params_.kv[0].channels, [&](int index, bool& exists) {
      const TileRow row = tiler_.row(tile, index / G::kWarpTokens, index % G::kWarpTokens);
      exists = row.exists;
      return ptx::opaque(row_of<T>(params_.q, tile.batch, row.head, row.token) + G::Resident::own_column());
    });
  }

  // Slots past the tile's last key are not read.
  __device__ __forceinline__ void load_block(typename G::Block& to, const serving::Cache& cache,
                                             const serving::RequestTile& tile, int block) const {
    const int first_key = tile.first_column(block, G::kWidth);
    to.template load<kThreads>(cache.channels, [&](int row, bool& exists) {
      const int key = first_key + row;
      const CacheSlot slot =
          key < tile.columns.end ? params_.pages.slot(tile.index, tile.batch, key) : CacheSlot{-1, 0};
      exists = params_.pages.holds(slot.page);
      return ptx::opaque(row_of<T>(cache.tensor, slot.page, tile.kv_head, slot.token) +
                         G::Block::own_column());
    });
  }

  __device__ __forceinline__ void mask(typename Rows::Scores& scores, const serving::RequestTile& tile,
                                       int block) const {
#pragma unroll
    for (int i = 0; i < 2 * G::kTiles; ++i) {
      const int row = kWarpRows * (i / 2) + fragment_row(lane_, i % 2);
      hide_scores(scores[i / 2], i % 2, tiler_.visible(tile, warp_, row, tile.first_column(block, G::kWidth)),
                  lane_);
    }
    __syncwarp();
  }

  const serving::Params& params_;
  const serving::Tiler& tiler_ = params_.schedule.tiler;
  Shared& shared_ = shared_memory<Shared>();
  const int warp_ = uniform(threadIdx.x / kWarpThreads);
  const int lane_ = threadIdx.x % kWarpThreads;
};

template <typename Variant>
CompiledKernel<ServingConfig> compile_serving(const char* name) {
  return compile<Serving, Variant>(name);
}

}  // namespace attnbench::kernels::sm80
