// Masks from NumPy files and from text. Everything here throws InputError, which says what was expected.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "spec/bit_matrix.hpp"

namespace attnbench {

struct MaskShape {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool of_blocks = false;  // a block mask's file may also be text, or a .npy of integers

  auto operator<=>(const MaskShape&) const = default;
};

// 0s and 1s, with a line or a '/' between rows. Blanks, commas and # comments are skipped.
BitMatrix parse_mask_text(std::string_view text, const MaskShape& shape);

BitMatrix read_mask_file(const std::string& path, const MaskShape& shape);

}  // namespace attnbench
