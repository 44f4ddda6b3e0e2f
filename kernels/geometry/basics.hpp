// Integer helpers for code that runs in the kernels and in the host tests alike.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define ATTNBENCH_HOST_DEVICE_INLINE __host__ __device__ __forceinline__
#else
#define ATTNBENCH_HOST_DEVICE_INLINE inline
#endif
#define ATTNBENCH_HOST_DEVICE ATTNBENCH_HOST_DEVICE_INLINE constexpr

#ifdef __CUDA_ARCH__
#define ATTNBENCH_UNROLL _Pragma("unroll")
#define ATTNBENCH_NO_UNROLL _Pragma("unroll 1")
#else
#define ATTNBENCH_UNROLL
#define ATTNBENCH_NO_UNROLL
#endif

namespace attnbench::kernels {

inline constexpr int kWarpThreads = 32;
inline constexpr int kWarpRows = 16;  // of a tensor-core accumulator

template <typename T>
ATTNBENCH_HOST_DEVICE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
ATTNBENCH_HOST_DEVICE T larger(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
ATTNBENCH_HOST_DEVICE T clamped(T value, T low, T high) {
  return smaller(larger(value, low), high);
}

template <typename T>
ATTNBENCH_HOST_DEVICE T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <typename T>
ATTNBENCH_HOST_DEVICE T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

// Half-open; empty when end <= begin.
struct alignas(8) Range {
  int begin;
  int end;

  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool empty() const { return end <= begin; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int size() const { return larger(end - begin, 0); }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE bool holds(int i) const { return begin <= i && i < end; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range shifted(int by) const { return {begin + by, end + by}; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE Range within(Range other) const {
    return {larger(begin, other.begin), smaller(end, other.end)};
  }
};

// Divides any non-negative int by a number that the host knows, with one multiplication.
class Divisor {
 public:
  constexpr Divisor() = default;
  explicit constexpr Divisor(int value) : value_(value) {
    while ((int64_t{1} << (shift_ - 31)) < value) ++shift_;
    multiplier_ = static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift_, value));
  }

  [[nodiscard]] ATTNBENCH_HOST_DEVICE int value() const { return value_; }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int quotient(int n) const {
    return static_cast<int>((static_cast<uint64_t>(static_cast<uint32_t>(n)) * multiplier_) >> shift_);
  }
  [[nodiscard]] ATTNBENCH_HOST_DEVICE int remainder(int n) const { return n - quotient(n) * value_; }

  explicit ATTNBENCH_HOST_DEVICE operator int() const { return value_; }
  friend ATTNBENCH_HOST_DEVICE int operator%(int n, const Divisor& divisor) { return divisor.remainder(n); }

 private:
  int value_ = 1;
  uint32_t multiplier_ = 1U << 31;
  int shift_ = 31;
};

}  // namespace attnbench::kernels
