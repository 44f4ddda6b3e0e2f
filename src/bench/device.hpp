// What the runner needs from a CPU or a GPU. All work goes on one stream, in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/implementation.hpp"
#include "bench/tracer.hpp"
#include "problem/rounding.hpp"

namespace attnbench {

struct Environment;
class LayerOperations;

struct DeviceHandle {
  attnbench_device_kind kind = ATTNBENCH_CPU;
  int index = 0;
  void* stream = nullptr;
};

struct MemoryState {
  size_t total_bytes = 0;  // the default `mem_limit`
  size_t free_bytes = 0;
  size_t other_processes_bytes = 0;  // 0 if none, or not known
};

// Enqueued as: [hold] before, start event, work, stop event, after, [release]. Each part may be empty.
struct TimedWork {
  std::function<void()> before;
  std::function<void()> work;
  std::function<void()> after;
  bool held = false;
};

struct Timing {
  double ms = 0;
  bool hold_timed_out = false;
};

struct ClockState {
  int sm_mhz = 0;
  int max_sm_mhz = 0;
  bool power_capped = false;
  bool throttled = false;  // by power, heat or a hardware brake; never by idleness or a chosen clock
};

struct Distribution {
  float mean = 0;
  float deviation = 1;
};

// Dense rows of the fp64 reference.
struct QueryReference {
  std::vector<double> o;
  std::vector<double> d_q;  // empty unless the problem has a backward pass
};

struct KeyReference {
  std::vector<double> d_k;
  std::vector<double> d_v;
};

// Of the products of two tensors' elements.
struct ProductSums {
  double sum = 0;
  double sum_of_squares = 0;
};

// Methods that return values wait for them; the others only enqueue. Failures are thrown.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceHandle handle() const = 0;
  // Fills in what the device knows: its name, versions and power limit.
  // Measures the copy ceiling and the GEMM ceilings of `ceiling_dtypes`, unless that is empty.
  virtual void describe(Environment& environment, std::span<const Dtype> ceiling_dtypes) = 0;
  // The built-in implementation of that name (`naive`, `fused`, `fused:NAME`), or null.
  virtual std::unique_ptr<Implementation> implementation(const std::string& name) = 0;
  virtual std::unique_ptr<LayerOperations> layer_operations() = 0;

  // 256-byte aligned. Throws OutOfMemoryError, which leaves no error pending.
  virtual void* allocate(size_t bytes) = 0;
  virtual void deallocate(void* data) noexcept = 0;
  virtual MemoryState memory() = 0;
  // The size of the L2.
  virtual size_t cache_bytes() const = 0;

  // Waits for every stream of the device, and throws any pending error, a failed launch included.
  virtual void synchronize() = 0;
  // Waits for `after` too, and throws as synchronize() does. If a part throws, the stream is released first.
  virtual Timing time(const TimedWork& work) = 0;
  // Empty where it cannot be read. Cheap enough to call for every sample.
  virtual std::optional<ClockState> clock() { return std::nullopt; }
  // Named ranges for a profiler.
  virtual void push_range(const std::string& /*name*/) {}
  virtual void pop_range() {}
  // Throws TracingError.
  virtual std::unique_ptr<Tracer> start_tracing() { throw TracingError("that takes a GPU and CUPTI"); }

  // These five run on a held stream, so they must not wait for the device. `digest` is device memory.
  virtual void fill_bytes(void* data, uint8_t value, size_t bytes) = 0;
  virtual void fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation) = 0;
  virtual void fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                             const int32_t* head_map) = 0;
  // Sets every byte of batch entry b's tokens from used[b] on to 0xFF. `used` is device memory.
  virtual void poison_tails(const TensorView& view, const int32_t* used) = 0;
  virtual void checksum(const void* data, size_t bytes, uint64_t* digest) = 0;

  // As in harness/tensor_ops.hpp and harness/reference.hpp, but the spans and results are host memory.
  virtual void upload(void* data, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* data, size_t bytes) = 0;
  virtual std::vector<float> gather_rows(const TensorView& view, std::span<const RowId> rows) = 0;
  virtual void scatter_rows(const TensorView& view, std::span<const RowId> rows,
                            std::span<const float> values) = 0;
  virtual std::optional<uint64_t> find_non_finite(const TensorView& view) = 0;
  virtual std::vector<float> farthest_in_rows(const TensorView& view, float centre) = 0;
  virtual std::vector<ProductSums> sum_products(const TensorView& a, const TensorView& b, int64_t group) = 0;
  // Whether reference_query_rows takes any packed problem whole, with its key lengths, pages and scales.
  virtual bool reference_takes_batches() const { return false; }
  // Otherwise these three take no packed sequences with keys, pages or scales of their own;
  // bench/reference.hpp does.
  virtual QueryReference reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                              const Rounding& rounding) = 0;
  virtual KeyReference reference_key_rows(const Problem& problem, int64_t batch, int64_t kv_head,
                                          std::span<const int64_t> keys, const Rounding& rounding) = 0;
  // What one batch entry adds to the gradient of the sinks of one KV head's query heads.
  virtual std::vector<double> reference_sink_gradients(const Problem& problem, int64_t batch,
                                                       int64_t kv_head) = 0;
};

}  // namespace attnbench
