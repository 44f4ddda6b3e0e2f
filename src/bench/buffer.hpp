// Owned device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "bench/device.hpp"

namespace attnbench {

// A run of these bytes is a NaN in every dtype.
inline constexpr uint8_t kPoison = 0xFF;

// Rounds up to the alignment of device memory.
constexpr size_t aligned(size_t bytes) {
  constexpr size_t kAlignment = 256;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

class Buffer {
 public:
  Buffer(Device& device, size_t bytes);

  std::byte* data() const { return data_.get(); }
  size_t bytes() const { return bytes_; }
  Device& device() const { return *data_.get_deleter().device; }
  void fill(uint8_t value) const;

 private:
  struct Deallocate {
    Device* device;
    void operator()(std::byte* data) const { device->deallocate(data); }
  };

  std::unique_ptr<std::byte, Deallocate> data_;
  size_t bytes_;
};

// Memory between two runs of poison, which show a stray write and turn a stray read into a NaN.
class GuardedBuffer {
 public:
  GuardedBuffer(Device& device, size_t bytes) : whole_(device, bytes + 2 * kGuardBytes) {}

  std::byte* data() const { return whole_.data() + kGuardBytes; }
  size_t bytes() const { return whole_.bytes() - 2 * kGuardBytes; }
  const Buffer& with_guards() const { return whole_; }

  void poison() const { whole_.fill(kPoison); }
  bool guards_intact() const;

 private:
  // Short, so that an access further out leaves the allocation, where compute-sanitizer sees it.
  static constexpr size_t kGuardBytes = 1024;

  Buffer whole_;
};

// The saved state and the scratch of a group of implementations, which take turns in it.
class SharedWorkspace {
 public:
  SharedWorkspace(Device& device, const MemoryNeeds& largest);

  // Each share ends at the guard, so that a small one's overrun shows too.
  Workspace share(const MemoryNeeds& needs) const;
  const GuardedBuffer& saved() const { return saved_; }
  const GuardedBuffer& scratch() const { return scratch_; }

 private:
  GuardedBuffer saved_;
  GuardedBuffer scratch_;
};

}  // namespace attnbench
