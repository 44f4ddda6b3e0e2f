// The portable kernel for serving batches and paged caches. It has the forward kernel's step, but a CTA stays
// on its SM, and draws tiles from the schedule that serving/schedule.cu makes.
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
    serving::RequestTile tile;
  };

  static const void* entry() { return reinterpret_cast<const void*>(run_kernel<Serving, serving::Params>); }

  __device__ __forceinline__ explicit Serving(const serving::Params& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    const serving::Schedule& schedule = params_.schedule;
    serving::Drawer drawer;
    for (bool goes_on = false;;) {
      if (goes_on) {
        if (threadIdx.x == 0) serving::go_on(schedule, shared_.tile);
      } else if (warp_ == 0) {
        const serving::RequestTile drawn =
            serving::tile_of(schedule, drawer.next(schedule, blockIdx.x, lane_), G::kWidth);
        if (lane_ == 0) shared_.tile = drawn;
      }
      __syncthreads();
      if (tile_.blocks == 0) return;
      run_tile();
      goes_on = tiler_.run_goes_on(tile_);
      __syncthreads();
    }
  }

 private:
  __device__ __forceinline__ void run_tile() {
    const Share share = tiler_.share(tile_, warp_, G::kWidth);
    Rows rows;
    load_q();
    const auto load = [&](int, int block, int stage) {
      load_block(shared_.tiles.k[stage], params_.kv[0], block);
      load_block(shared_.tiles.v[stage], params_.kv[1], block);
    };
    const auto prepare = [&](int stage, bool is_first) {
      shared_.tiles.template prepare<Math>(stage, is_first);
    };
    stream_blocks<G>(tile_, 1, Pattern{}, load, prepare, [&](int, int block, int stage) {
      if (!share.blocks.holds(block)) return;
      const auto mask_if_cut = [&](typename Rows::Scores& scores) {
        if (!share.unmasked.holds(block)) mask(scores, block);
      };
      rows.step(shared_.tiles, stage, params_.out.scale, warp_, lane_, mask_if_cut, [](auto&) {});
    });
#pragma unroll
    for (int tile = 0; tile < G::kTiles; ++tile) {
      rows.softmax[tile].finish();
      serving::store_rows<T, Math::kInterleaves>(params_, tile_, warp_, kWarpRows * tile, rows.o[tile],
                                                 rows.softmax[tile], lane_);
    }
  }

  __device__ __forceinline__ void load_q() {
    shared_.tiles.q.template load<kThreads>(params_.kv[0].channels, [&](int index, bool& exists) {
      const TileRow row = tiler_.row(tile_, index / G::kWarpTokens, index % G::kWarpTokens);
      exists = row.exists;
      return ptx::opaque(row_of<T>(params_.q, tile_.batch, row.head, row.token) + G::Resident::own_column());
    });
  }

  // Slots past the tile's last key are not read.
  __device__ __forceinline__ void load_block(typename G::Block& to, const serving::Cache& cache,
                                             int block) const {
    const int first_key = tile_.first_column(block, G::kWidth);
    to.template load<kThreads>(cache.channels, [&](int row, bool& exists) {
      const int key = first_key + row;
      const CacheSlot slot =
          key < tile_.columns.end ? params_.pages.slot(tile_.index, tile_.batch, key) : CacheSlot{-1, 0};
      exists = params_.pages.holds(slot.page);
      return ptx::opaque(row_of<T>(cache.tensor, slot.page, tile_.kv_head, slot.token) +
                         G::Block::own_column());
    });
  }

  __device__ __forceinline__ void mask(typename Rows::Scores& scores, int block) const {
#pragma unroll
    for (int i = 0; i < 2 * G::kTiles; ++i) {
      const int row = kWarpRows * (i / 2) + fragment_row(lane_, i % 2);
      hide_scores(scores[i / 2], i % 2,
                  tiler_.visible(tile_, warp_, row, tile_.first_column(block, G::kWidth)), lane_);
    }
    __syncwarp();
  }

  const serving::Params& params_;
  const serving::Tiler& tiler_ = params_.schedule.tiler;
  Shared& shared_ = shared_memory<Shared>();
  const serving::RequestTile& tile_ = shared_.tile;
  const int warp_ = uniform(threadIdx.x / kWarpThreads);
  const int lane_ = threadIdx.x % kWarpThreads;
};

template <typename Variant>
CompiledKernel<ServingConfig> compile_serving(const char* name) {
  return compile<Serving, Variant>(name);
}

}  // namespace attnbench::kernels::sm80
