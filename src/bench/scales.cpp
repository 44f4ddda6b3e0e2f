#include "bench/scales.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "spec/inputs.hpp"
#include "spec/pages.hpp"

namespace attnbench {
namespace {

// Q and K need room for the channels that shift the scores. V fills e4m3's range as it does after
// calibration, which matters to a kernel that rounds O to e4m3 too.
constexpr float kQScale = 2;
constexpr float kKScale = 4;
constexpr float kVScale = 0x1p-5F;

constexpr std::array kScaleFactors = {0.9F, 0.45F, 0.75F, 0.35F, 0.6F};
// Keeps the scores about as large as usual. Among smaller ones, a wrong scale could stay within e4m3's limit.
constexpr float kQFactor = 3;

}  // namespace

bool has_scales_by_sequence(const Case& c) {
  return !is_packed(c) || (!has_dropout(c) && c.block_mask == Label::kNone && c.mask == Label::kNone);
}

float common_scale(const Case& c, TensorView Problem::*tensor) {
  if ((tensor == &Problem::q ? c.dtype : c.kv_dtype()) != Dtype::kE4m3) return 1;
  float scale = tensor == &Problem::q ? kQScale : kKScale;
  if (tensor == &Problem::v && !c.mla) scale = kVScale;
  if (input_kind(c) != InputKind::kFile) return scale;
  while (c.recording->largest > scale * kLargestE4m3 || scale == 1) scale *= 2;
  return scale;
}

std::vector<float> varied_scales(const Case& c, TensorView Problem::*tensor) {
  const int64_t sequences = has_scales_by_sequence(c) ? sequence_count(c) : 1;
  const int64_t first = (tensor == &Problem::q ? 0 : 2) + (tensor == &Problem::v ? 1 : 0);
  const float common = common_scale(c, tensor) * (tensor == &Problem::q ? kQFactor : 1);
  std::vector<float> scales;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    for (int64_t head = 0; head < c.kv_heads; ++head)
      scales.push_back(common * kScaleFactors.at((first + 2 * sequence + head) % kScaleFactors.size()));
  }
  return scales;
}

}  // namespace attnbench
