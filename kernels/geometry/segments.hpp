// What cuts a band into pieces: packed sequences, each batch entry's bounds on its keys, and chunks.
#pragma once

#include "geometry/band.hpp"

namespace attnbench::kernels {

// attnbench_options' kv_starts and kv_lengths; either may be null.
struct KeyBounds {
  const int32_t* starts;
  const int32_t* ends;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool any() const { return starts != nullptr || ends != nullptr; }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range of_entry(int batch, int keys) const {
    const int end = ends != nullptr ? clamped(ends[batch], 0, keys) : keys;
    return {starts != nullptr ? clamped(starts[batch], 0, end) : 0, end};
  }
};

// The keys that share a chunk with `key`, when chunks count from `first_key`. `chunk` is an int or a Divisor.
template <typename Size>
ATTNBENCH_HOST_DEVICE Range chunk_of(int key, int first_key, Size chunk) {
  if (key < first_key) return {first_key, first_key};
  return Range{0, static_cast<int>(chunk)}.shifted(key - (key - first_key) % chunk);
}

struct Segments {
  // Packed ("varlen") sequences: `sequences` + 1 offsets of their rows, and of their columns; else null.
  const int32_t* row_starts;
  const int32_t* column_starts;
  KeyBounds bounds;
  int sequences;  // 1 unless packed
  int chunk;      // 0 is none
  bool top_left;
  bool rows_are_keys;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool packed() const { return row_starts != nullptr; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool any() const { return packed() || bounds.any() || chunk != 0; }

  [[nodiscard]] constexpr Segments transposed() const {
    return {column_starts, row_starts, bounds, sequences, chunk, top_left, !rows_are_keys};
  }

  // The columns that a row sees, when each sequence has the band around a diagonal of its own. A row outside
  // every sequence sees none. Neither end falls from one row to the next.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range search(const Band& band, int batch, int row) const {
    return seen_in(band, batch, sequence_of(row), row);
  }

  // The same, given sequence_of(row).
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_in(const Band& band, int batch, int sequence,
                                                    int row) const {
    const auto [rows, columns] = packed() ? packed_sequence(band, sequence) : bounded_sequence(band, batch);
    const Range nearest =
        rows.empty() ? columns : seen_within(band, rows, columns, clamped(row, rows.begin, rows.end - 1));
    if (rows.holds(row)) return nearest;
    // Its empty range lies beside the nearest row's, so that it does not stretch their tile.
    const int edge =
        row < rows.begin ? smaller(nearest.begin, nearest.end) : larger(nearest.begin, nearest.end);
    return {edge, edge};
  }

  // The row's own, or for a row outside them all, the nearest. 0 unless the batch is packed.
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int sequence_of(int row) const {
    int own = 0;
    for (int past = sequences; past - own > 1;) {
      const int middle = (own + past) / 2;
      (row_starts[middle] <= row ? own : past) = middle;
    }
    return own;
  }

 private:
  struct Sequence {
    Range rows;
    Range columns;
  };

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range seen_within(const Band& band, Range rows, Range columns,
                                                        int row) const {
    // Row i's diagonal is column i + diagonal. Bounds leave a top-left one where it is.
    const int diagonal = !top_left ? columns.end - rows.end : packed() ? columns.begin - rows.begin : 0;
    const int shift = top_left ? diagonal : diagonal - (band.columns - band.rows);
    Range seen = Range{band.low, band.high}.shifted(row + shift);
    if (chunk != 0) {
      seen = seen.within(rows_are_keys ? chunk_of(row, rows.begin, chunk).shifted(diagonal)
                                       : chunk_of(row + diagonal, columns.begin, chunk));
    }
    return {clamped(seen.begin, columns.begin, columns.end), clamped(seen.end, columns.begin, columns.end)};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Sequence packed_sequence(const Band& band, int own) const {
    const int first = clamped(column_starts[own], 0, band.columns);
    return {{row_starts[own], row_starts[own + 1]},
            {first, clamped(column_starts[own + 1], first, band.columns)}};
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE Sequence bounded_sequence(const Band& band, int batch) const {
    if (rows_are_keys) return {bounds.of_entry(batch, band.rows), {0, band.columns}};
    return {{0, band.rows}, bounds.of_entry(batch, band.columns)};
  }
};

}  // namespace attnbench::kernels
