#include "bench/pattern_memory.hpp"

#include "spec/pattern.hpp"

namespace attnbench {
namespace {

static_assert(kMaskBlock == ATTNBENCH_MASK_BLOCK);

const PatternContent& content_of(const Case& spec) {
  static const PatternContent kNothing;
  return spec.pattern.content ? *spec.pattern.content : kNothing;
}

size_t offset_bytes(const Case& spec) {
  return content_of(spec).sequence_starts.size() * sizeof(int32_t);
}

size_t mask_bytes(const std::shared_ptr<const MaskContent>& mask) {
  return mask ? static_cast<size_t>(mask->bits.rows() * mask->bits.columns()) : 0;
}

void upload_mask(const std::shared_ptr<const MaskContent>& mask, const Buffer& buffer) {
  if (mask) buffer.device().upload(buffer.data(), mask->bits.to_bytes().data(), buffer.bytes());
}

}  // namespace

size_t pattern_bytes(const Case& spec) {
  return offset_bytes(spec) + mask_bytes(content_of(spec).block_mask) + mask_bytes(content_of(spec).mask);
}

PatternMemory::PatternMemory(Device& device, const Case& spec, uint64_t seed)
    : device_(device),
      spec_(spec),
      seed_(seed),
      sequence_starts_(device, offset_bytes(spec)),
      block_mask_(device, mask_bytes(content_of(spec).block_mask)),
      mask_(device, mask_bytes(content_of(spec).mask)),
      digest_(device, has_pattern(spec) ? sizeof(uint64_t) : 0) {
  restore();
}

Problem PatternMemory::applied_to(Problem layout) const {
  layout.pattern = {.sequence_starts = reinterpret_cast<const int32_t*>(sequence_starts_.data()),
                    .sequences = spec_.pattern.sequences,
                    .block_mask = reinterpret_cast<const uint8_t*>(block_mask_.data()),
                    .mask = reinterpret_cast<const uint8_t*>(mask_.data()),
                    .dropout = spec_.dropout,
                    .dropout_seed = spec_.dropout > 0 ? seed_ : 0};
  layout.longest_sequence = spec_.pattern.longest;
  return layout;
}

bool PatternMemory::intact() const {
  return digests() == right_digests_;
}

void PatternMemory::restore() {
  const PatternContent& content = content_of(spec_);
  if (!content.sequence_starts.empty()) {
    device_.upload(sequence_starts_.data(), content.sequence_starts.data(), sequence_starts_.bytes());
  }
  upload_mask(content.block_mask, block_mask_);
  upload_mask(content.mask, mask_);
  right_digests_ = digests();
}

std::vector<uint64_t> PatternMemory::digests() const {
  std::vector<uint64_t> values;
  for (const Buffer* buffer : {&sequence_starts_, &block_mask_, &mask_}) {
    if (buffer->bytes() == 0) continue;
    device_.checksum(buffer->data(), buffer->bytes(), reinterpret_cast<uint64_t*>(digest_.data()));
    device_.download(&values.emplace_back(), digest_.data(), sizeof(uint64_t));
  }
  return values;
}

}  // namespace attnbench
