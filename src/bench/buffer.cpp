#include "bench/buffer.hpp"

#include <algorithm>
#include <array>

namespace attnbench {
namespace {

std::byte* tail(const GuardedBuffer& buffer, size_t bytes) {
  return buffer.data() + (buffer.bytes() - aligned(bytes));
}

}  // namespace

Buffer::Buffer(Device& device, size_t bytes)
    : data_(bytes == 0 ? nullptr : static_cast<std::byte*>(device.allocate(bytes)), Deallocate{&device}),
      bytes_(bytes) {}

void Buffer::fill(uint8_t value) const {
  if (bytes_ > 0) device().fill_bytes(data(), value, bytes_);
}

bool GuardedBuffer::guards_intact() const {
  std::array<uint8_t, 2 * kGuardBytes> guards{};
  whole_.device().download(guards.data(), whole_.data(), kGuardBytes);
  whole_.device().download(guards.data() + kGuardBytes, data() + bytes(), kGuardBytes);
  return std::all_of(guards.begin(), guards.end(), [](uint8_t byte) { return byte == kPoison; });
}

SharedWorkspace::SharedWorkspace(Device& device, const MemoryNeeds& largest)
    : saved_(device, aligned(largest.saved_bytes)), scratch_(device, aligned(largest.scratch_bytes)) {}

Workspace SharedWorkspace::share(const MemoryNeeds& needs) const {
  return {.saved = tail(saved_, needs.saved_bytes), .scratch = tail(scratch_, needs.scratch_bytes)};
}

}  // namespace attnbench
