// Brings blocks of a request's keys into shared memory, from a paged or contiguous cache in 16 bits or e4m3.
//
// A loader warp waits for a stage's "empty" barrier, and starts copies that complete its "landed" barrier.
// Finishing warps wait for that one. They clear the rows past the tile's last key, which may hold NaN, widen
// e4m3 in place, and arrive at the "full" barrier for which the consumers wait.
#pragma once

#include "sm90/landing_ring.cuh"
#include "sm90/serving_params.hpp"
#include "sm90/tile_io.cuh"

namespace attnbench::kernels::sm90 {

// In each round the lanes take the next 32 rows, or boxes. -1 is past the tile's keys.
template <int kCount>
struct Pages {
  int of_round[kCount];
};

// How a block lies in shared memory. One that is widened there lands with each 128 columns in the first of
// the two slabs that they will fill. One that is transposed there has room for that.
enum class Stored { k16Bit, kWidened, kE4m3, kTransposed };

template <int kRows, int kColumns, Stored kStored>
using StoredTile =
    SharedTile<kStored == Stored::kTransposed ? larger(kRows, smaller(kColumns, kSlabRowBytes)) : kRows,
               kStored == Stored::kE4m3 || kStored == Stored::kTransposed ? kColumns / 2 : kColumns>;

// A block of K or V. With kPaired, both CTAs of a cluster want the block, and each loads half of it for both.
template <int kRows, int kColumns, Stored kStored, bool kPaired = false>
struct CacheTile : StoredTile<kRows, kColumns, kStored> {
  static constexpr bool kQuantised = kStored != Stored::k16Bit;
  static constexpr int kElementBytes = kQuantised ? 1 : 2;
  static constexpr int kLandedColumns = kSlabRowBytes / kElementBytes;
  static constexpr int kLandedSlabs = ceil_div(kColumns, kLandedColumns);

  __device__ __forceinline__ uint32_t landing(int row, int slab) const {
    return this->address(row, kStored == Stored::kWidened ? 2 * slab : slab);
  }

  static __device__ __forceinline__ int keys_of(const Tile& tile, int block) {
    return smaller(tile.columns.end - tile.first_column(block, kRows), kRows);
  }

  // By a whole warp: calls visit(block, load) for each of a tile's blocks. load(stage, which, ring, at) then
  // starts that block's copies, to this kind of tile or another of as many keys. With kShallow, a long tile
  // that is bound by memory leaves a stage unused.
  template <bool kShallow, bool kBackwards, typename Visit>
  static __device__ __forceinline__ void for_each_load(const ServingParams& params,
                                                       const serving::RequestTile& tile, Visit visit) {
    if (kPaired || params.box_keys != 0) {
      for_each_block<1, kBackwards>(params, tile, params.box_keys, [&](int block, Pages<1> pages) {
        visit(block, [&](auto& stage, KeyTensor which, auto& ring, auto at) {
          stage.template load_boxes<kShallow>(params, which, tile, block, pages.of_round[0], ring, at);
        });
      });
    } else {
      for_each_block<kRounds, kBackwards>(params, tile, 1, [&](int block, Pages<kRounds> pages) {
        visit(block, [&](auto& stage, KeyTensor which, auto& ring, auto at) {
          stage.gather(params, which, tile, block, pages, ring, at);
        });
      });
    }
  }

  // By a whole warp: brings a block to L2, if its keys are neighbours in memory.
  static __device__ __forceinline__ void prefetch(const ServingParams& params,
                                                  const serving::RequestTile& tile, int block, int lane) {
    const int first = lane * params.box_keys;
    const int keys = smaller(keys_of(tile, block) - first, params.box_keys);
    if (keys > 0 && params.kv[kK].tensor.token_stride == params.kv[kK].channels &&
        (!kPaired || (lane + block) % 2 == blockIdx.x % 2)) {
      using Element = std::conditional_t<kQuantised, uint8_t, uint16_t>;
      const serving::Cache& cache = params.kv[kK];
      const CacheSlot slot =
          params.pages.slot(tile.index, tile.batch, tile.first_column(block, kRows) + first);
      if (params.pages.holds(slot.page))
        ptx::prefetch_bytes(row_of<Element>(cache.tensor, slot.page, tile.kv_head, slot.token),
                            keys * cache.channels * kElementBytes);
    }
    __syncwarp();
  }

  // By each of kWarps whole warps.
  template <typename T, int kWarps, int kStages>
  __device__ __forceinline__ void finish(const Tile& tile, int block, bool is_value,
                                         LandingRing<kStages>& ring, Cursor<kStages> at, int warp, int lane) {
    const int keys = keys_of(tile, block);
    ring.wait_landed(at);
    if constexpr (kQuantised) {
      widen<T, kWarps>(keys, warp, kLandedSlabs > 1 ? ptx::fresh_lane() : lane);  // wide rows would spill
    } else if (is_value) {                                                        // the mask cures K
      clear_from<kWarps>(keys, warp, lane);
    }
    ring.finish(at, lane);
  }

 private:
  template <int, int, Stored, bool>
  friend struct CacheTile;

  static constexpr int kRounds = ceil_div(kRows, kWarpThreads);

  // Reads the page table a block ahead, since that takes as long as starting a block's copies.
  template <int kCount, bool kBackwards, typename Visit>
  static __device__ __forceinline__ void for_each_block(const ServingParams& params,
                                                        const serving::RequestTile& tile, int rows_a_lane,
                                                        Visit visit) {
    const auto read = [&](int block) {
      const int lane = ptx::fresh_lane();
      const int keys = kBackwards && block < 0 ? 0 : keys_of(tile, block);
      const int first_key = tile.first_column(block, kRows);
      const int32_t* entries = ptx::opaque(params.pages.row(tile.index));
      const int batch = tile.batch;
      Pages<kCount> pages;
#pragma unroll
      for (int round = 0; round < kCount; ++round) {
        const int row = (round * kWarpThreads + lane) * rows_a_lane;
        const int32_t* entry =
            entries + static_cast<unsigned>(params.pages.page_size.quotient(first_key + row));
        pages.of_round[round] =
            ptx::load_if(row < keys && params.pages.table != nullptr, entry, row < keys ? batch : -1);
      }
      return pages;
    };
    const int blocks = uniform(tile.blocks);
    Pages<kCount> next = read(kBackwards ? blocks - 1 : 0);
    // A use before the loop. Otherwise each block's copies would wait for the read after theirs too.
#pragma unroll
    for (int round = 0; round < kCount; ++round) next.of_round[round] = max(next.of_round[round], -1);
#pragma unroll 1
    for (int step = 0; step < blocks; ++step) {
      const int block = kBackwards ? blocks - 1 - step : step;
      const Pages<kCount> pages = next;
      next = read(kBackwards ? block - 1 : block + 1);
      visit(block, pages);
    }
  }

  // Lane b gives the page of box b.
  template <bool kShallow, int kStages>
  __device__ __forceinline__ void load_boxes(const ServingParams& params, KeyTensor which,
                                             const serving::RequestTile& tile, int block, int page,
                                             LandingRing<kStages>& ring, Cursor<kStages> at) {
    const int first = ptx::fresh_lane() * params.box_keys;
    const bool loads = first < keys_of(tile, block);
    const CacheSlot own{page, params.pages.token_of(tile.first_column(block, kRows) + first)};
    const int boxes = __popc(__ballot_sync(kAllLanes, loads));
    const uint64_t policy = ptx::cache_policy(tile.read_once);
    const uint32_t barrier = ring.landed_barrier(at);
    const int kv_head = uniform(tile.kv_head);
    ring.wait_empty(at);
    if (kShallow && uniform(tile.read_once && tile.blocks > 2)) {
      Cursor next = at;
      next.advance();
      ring.wait_empty(next);
    }
    if (ptx::elect_one())
      ptx::mbarrier_arrive_expect(barrier, boxes * params.box_keys * kLandedSlabs *
                                               landed_columns(kColumns, kElementBytes) * kElementBytes);
#pragma unroll 1
    for (int box = 0; box < boxes; ++box) {
      const CacheSlot slot{__shfl_sync(kAllLanes, own.page, box), __shfl_sync(kAllLanes, own.token, box)};
      if (ptx::elect_one())
        load_box(params.kv_map[which], {0, kv_head, slot.token, slot.page}, box, params.box_keys, barrier,
                 policy);
      __syncwarp();
    }
  }

  __device__ __forceinline__ void load_box(const CUtensorMap& map, ptx::Corner at, int box, int box_keys,
                                           uint32_t barrier, uint64_t policy) {
    const auto load_slab = [&](int slab) {
      const ptx::Corner corner{slab * kLandedColumns, at.head, at.token, at.batch};
      if constexpr (kPaired) {
        ptx::load_box_to_pair(landing(box * box_keys, slab), map, corner, barrier, policy);
      } else {
        ptx::load_box(landing(box * box_keys, slab), map, corner, barrier, policy);
      }
    };
    const int rank = kPaired ? blockIdx.x % 2 : 0;
    constexpr int kOwnSlabs = kPaired ? kLandedSlabs / 2 : kLandedSlabs;
#pragma unroll
    for (int slab = 0; slab < kOwnSlabs; ++slab) load_slab(rank * kOwnSlabs + slab);
    if (kPaired && kLandedSlabs % 2 == 1 && box % 2 == rank) load_slab(kLandedSlabs - 1);
  }

  // Each lane finds the address of a row in every 32, and eight lanes copy their eight rows, 128 bytes at a
  // time. One warp's instructions set the pace.
  template <int kStages>
  __device__ __forceinline__ void gather(const ServingParams& params, KeyTensor which,
                                         const serving::RequestTile& tile, int block, Pages<kRounds> pages,
                                         LandingRing<kStages>& ring, Cursor<kStages> at) {
    using Element = std::conditional_t<kQuantised, uint8_t, uint16_t>;
    constexpr int kBatch = kLandedSlabs > 2 ? 2 : 4;  // of shuffles, which hides their latency
    const unsigned lane = ptx::fresh_lane() & (kWarpThreads - 1);
    const serving::Cache& cache = params.kv[which];
    const int first_key = tile.first_column(block, kRows) + lane;
    const Element* head = row_of<Element>(cache.tensor, 0, tile.kv_head, 0);
    const unsigned own_byte = lane % 8 * 16;
    const int bytes_left = cache.channels * kElementBytes - own_byte;
    __syncwarp();
    ring.wait_empty(at);
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const bool exists = params.pages.holds(pages.of_round[0]);
      const uint32_t existing = __ballot_sync(kAllLanes, exists) >> (lane & ~7U);
      const unsigned page = exists ? pages.of_round[0] : 0;
      const unsigned token = params.pages.page_size.remainder(first_key + round * kWarpThreads);
      const auto own = reinterpret_cast<uintptr_t>(head + page * cache.tensor.batch_stride +
                                                   token * cache.tensor.token_stride);
#pragma unroll
      for (int later = 1; later < kRounds; ++later) pages.of_round[later - 1] = pages.of_round[later];
      const int first_row = round * kWarpThreads + (lane & ~7U);
      const uint32_t to = landing(first_row, 0) + own_byte;
#pragma unroll
      for (int first = 0; first < 8; first += kBatch) {
        uintptr_t from[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) from[i] = __shfl_sync(kAllLanes, own, first + i, 8) + own_byte;
        if (kRows % kWarpThreads != 0 && first_row >= kRows) continue;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int row = first + i;
#pragma unroll
          for (int slab = 0; slab < kLandedSlabs; ++slab) {
            const uint32_t wanted = slab * kSlabRowBytes < bytes_left ? existing : 0;
            ptx::copy_async((to ^ 16 * row) + (landing(row, slab) - landing(0, 0)),
                            reinterpret_cast<const std::byte*>(from[i]) + slab * kSlabRowBytes,
                            (wanted >> row & 1) != 0);
          }
        }
      }
    }
    ptx::mbarrier_arrive_after_copies(ring.landed_barrier(at));
  }

  template <int kWarps>
  __device__ __forceinline__ void clear_from(int first_row, int warp, int lane) {
#pragma unroll 1
    for (int row = first_row + 4 * warp + lane / 8; row < kRows; row += 4 * kWarps) {
#pragma unroll
      for (int slab = 0; slab < slab_count(kColumns); ++slab)
        *reinterpret_cast<uint4*>(this->bytes + chunk_offset(kRows, row, 8 * slab + lane % 8)) = {};
    }
  }

  // Eight lanes read a whole row of a landed slab before they overwrite it. Rows r and r + 4 share a half
  // warp, since the swizzle puts the same columns of those in different banks.
  template <typename T, int kWarps>
  __device__ __forceinline__ void widen(int keys, int warp, int lane) {
    constexpr int kStepRows = 16;
    constexpr int kSlabs = slab_count(kColumns);
    const int own_row = lane / 16 + lane / 8 % 2 * 4;
    // A piece's rows are 0, 2, 8 or 10 further down, and its columns in the first or second half of the slab.
    const auto down = [](int piece) { return piece % 2 * 2 + piece / 2 % 2 * 8; };
    const uint32_t from = this->address() + chunk_offset(kRows, own_row, lane % 8 / 2) + lane % 2 * 8;
    const uint32_t to = this->address() + chunk_offset(kRows, own_row, lane % 8);
#pragma unroll 1
    for (unsigned step = warp; step < kRows / kStepRows * kLandedSlabs; step += kWarps) {
      const int first = step / kLandedSlabs * kStepRows;
      const int slab = step % kLandedSlabs * 2;
      const int offset = slab * this->kSlabBytes + first * kSlabRowBytes;
      const auto exists = [&](int piece) { return piece < 4 || kSlabs % 2 == 0 || slab + 1 < kSlabs; };
      uint2 narrow[8];
#pragma unroll
      for (int piece = 0; piece < (kSlabs == 1 ? 4 : 8); ++piece) {
        const int swizzle = 16 * (down(piece) % 8 ^ piece / 4 * 4);
        narrow[piece] = ptx::load_shared_pair(((from + offset) ^ swizzle) + down(piece) * kSlabRowBytes);
      }
      if (first + kStepRows > keys) {
#pragma unroll
        for (int piece = 0; piece < 8; ++piece) {
          if (first + own_row + down(piece) >= keys) narrow[piece] = {};
        }
      }
      __syncwarp();
#pragma unroll
      for (int piece = 0; piece < 8; ++piece) {
        if (!exists(piece)) break;
        const uint32_t row = ((to + offset) ^ 16 * (down(piece) % 8)) + down(piece) * kSlabRowBytes;
        ptx::store_shared(row + piece / 4 * this->kSlabBytes, widen_e4m3<T>(narrow[piece]));
      }
    }
  }
};

}  // namespace attnbench::kernels::sm90
