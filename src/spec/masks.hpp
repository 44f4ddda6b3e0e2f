// The values of `block_mask` and `mask`: a density, rows written out ("10/11") or a file.
// Everything here throws InputError.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spec/bit_matrix.hpp"
#include "spec/label.hpp"
#include "spec/mask_file.hpp"

namespace attnbench {

// Checks a value of either axis, and makes a path absolute, taking it as relative to `folder`.
Label parse_mask_request(std::string_view text, std::string_view folder);

// Nothing unless the request is a number.
std::optional<double> density_of(Label request);

// A drawn mask keeps equally many entries in each row, give or take one, and the diagonal's among them.
BitMatrix make_mask(Label request, const MaskShape& shape, std::uint64_t seed);

// What a case holds: the share of ones and a hash. A mask that hides nothing is none.
Label label_of(const BitMatrix& mask);

// The gist of that label for a drawn mask, whatever the seed.
Label drawn_gist(double density, const MaskShape& shape);

}  // namespace attnbench
