#include "fp8/value_order.hpp"

#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <set>
#include <vector>

#include "geometry/fragment.hpp"

namespace attnbench::kernels::fp8 {
namespace {

constexpr int kSide = kSlabRowBytes;
constexpr int kMatrixRows = 8;

int byte_at(int row, int column) {
  return chunk_offset(kSide, row, column / 16) + column % 16;
}

// What a warp's lanes hold of a square after ldmatrix.trans: a word for each matrix.
using Words = std::array<std::array<int, 16>, kWarpThreads>;

Words read_square(const std::vector<int>& tile, int warp, int down, int across) {
  Words words{};
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    for (int byte = 0; byte < 16; ++byte) {
      const SquareLane reader{warp, kMatrixRows * (byte / 4) + 2 * (lane % 4) + byte / 2 % 2};
      words.at(lane).at(byte) = tile.at(in_square(reader.reads(), down, across) + 2 * (lane / 4) + byte % 2);
    }
  }
  return words;
}

// As prmt and stmatrix do.
void write_square(std::vector<int>& tile, const Words& words, int warp, int down, int across) {
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    for (int byte = 0; byte < 16; ++byte) {
      const int matrix = byte / 4;
      const uint32_t picked = (SquareLane{warp, lane}.selector(matrix) >> (4 * (byte % 4))) % 16;
      const SquareLane writer{warp, kMatrixRows * matrix + lane / 4};
      tile.at(in_square(writer.writes(), down, across) + 4 * (lane % 4) + byte % 4) =
          words.at(lane).at(matrix / 2 * 8 + picked);
    }
  }
}

// A lane packs elements 0, 1, 4 and 5 of every eight in its accumulator into four neighbouring bytes.
TEST(Fp8Keys, LieWhereALanePacksThem) {
  for (int lane = 0; lane < 4; ++lane) {
    for (int sixteen = 0; sixteen < 3; ++sixteen) {
      int position = 16 * sixteen + 4 * lane;
      for (const int i : {0, 1, 4, 5}) EXPECT_EQ(key_at(position++), fragment_column(lane, 8 * sixteen + i));
    }
  }
}

TEST(Fp8Values, AreTransposedInPlaceWithTheKeysInThatOrder) {
  std::vector<int> tile(size_t{kSide} * kSide);
  std::iota(tile.begin(), tile.end(), 0);
  for (int warp = 0; warp < kTransposingWarps; ++warp) {
    for (int one = 0; one < kSide / kSquareSide; ++one) {
      for (int other = 0; other <= one; ++other) {
        const std::array held{read_square(tile, warp, one, other), read_square(tile, warp, other, one)};
        write_square(tile, held[0], warp, other, one);
        write_square(tile, held[1], warp, one, other);
      }
    }
  }
  for (int channel = 0; channel < kSide; ++channel) {
    for (int position = 0; position < kSide; ++position)
      ASSERT_EQ(tile[byte_at(channel, position)], byte_at(key_at(position), channel));
  }
}

TEST(Fp8Values, AWarpWritesWhereItReadsWithoutBankConflicts) {
  for (int warp = 0; warp < kTransposingWarps; ++warp) {
    std::set<int> read;
    std::set<int> written;
    std::array<std::set<int>, 4> banks;
    for (int lane = 0; lane < kWarpThreads; ++lane) {
      const SquareLane own{warp, lane};
      read.insert(own.reads());
      written.insert(own.writes());
      banks.at(lane / kMatrixRows).insert(own.writes() % kSlabRowBytes);
    }
    EXPECT_EQ(read, written);
    for (const std::set<int>& of_matrix : banks) EXPECT_EQ(std::ssize(of_matrix), kMatrixRows);
  }
}

}  // namespace
}  // namespace attnbench::kernels::fp8
