// The exceptions that the runner tells apart. Any other one from an implementation is a `crashed` row.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace attnbench {

// An implementation declines a problem.
class UnsupportedError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An allocation failed and left the device usable.
class OutOfMemoryError : public std::runtime_error {
 public:
  explicit OutOfMemoryError(size_t needed_bytes, const std::string& message = "out of memory")
      : std::runtime_error(message), needed_bytes_(needed_bytes) {}

  size_t needed_bytes() const { return needed_bytes_; }

 private:
  size_t needed_bytes_;
};

}  // namespace attnbench
