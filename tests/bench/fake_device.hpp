// A device with a simulated stream, hold, clock, cache and memory size, whose tensors are the CPU's.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cpu/cpu_device.hpp"

namespace attnbench::test {

class FakeDevice : public CpuDevice {
 public:
  static constexpr size_t kCacheBytes = size_t{1} << 20U;
  static constexpr uint64_t kGapNs = 2000;
  static constexpr SmLimits kSm = {2048, 32, 65536, 233472, 1024};  // an H100's

  // One call of time(): the kernels' names, with "flush" for zeroing and "read" for a digest.
  struct TimedCall {
    std::vector<std::string> before;
    std::vector<std::string> work;
    bool held = false;
    bool traced = false;
  };

  // Runs in stream order and takes `ms` of simulated time; twice that if `name`'s data is not in the cache.
  void launch(const std::string& name, double ms, const std::function<void()>& kernel);
  // Runs once everything on the stream has.
  void launch_late(const std::function<void()>& kernel) { late_.push_back(kernel); }

  // `naive` and `fused`, on the simulated stream.
  std::unique_ptr<Implementation> implementation(const std::string& name) override;

  DeviceHandle handle() const override { return {.kind = kind}; }
  void* allocate(size_t bytes) override;
  void deallocate(void* data) noexcept override;
  MemoryState memory() override;
  size_t cache_bytes() const override { return kCacheBytes; }

  // On a held stream this can only end by the hold timing out.
  void synchronize() override;
  Timing time(const TimedWork& work) override;
  std::optional<ClockState> clock() override {
    return read_clock ? std::optional(read_clock()) : std::nullopt;
  }
  void push_range(const std::string& name) override { open_ranges.push_back(name); }
  void pop_range() override { open_ranges.pop_back(); }
  // Records what launch() runs, with kGapNs before each. Unless `has_tracer`, there is none.
  std::unique_ptr<Tracer> start_tracing() override;

  void fill_bytes(void* data, uint8_t value, size_t bytes) override;
  void fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation) override;
  void fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                     const int32_t* head_map) override;
  void poison_tails(const TensorView& view, const int32_t* used) override;
  void checksum(const void* data, size_t bytes, uint64_t* digest) override;
  QueryReference reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                      const Rounding& rounding) override;

  attnbench_device_kind kind = ATTNBENCH_CPU;
  size_t total_bytes = size_t{64} << 20U;
  size_t other_processes_bytes = 0;
  std::function<ClockState()> read_clock;
  bool has_tracer = false;
  bool faulted = false;
  bool nan_in_reference = false;

  std::vector<TimedCall> calls;
  std::vector<std::string> open_ranges;
  int hold_timeouts = 0;
  int references = 0;
  std::map<void*, size_t> allocations;

 private:
  class FakeTracer;

  void record(Activity activity, double ms);
  void enqueue(const std::function<void()>& kernel);
  void release_hold();

  bool holding_ = false;
  std::vector<std::function<void()>> held_;
  std::vector<std::function<void()>> late_;
  std::vector<std::string> launched_;
  std::string cached_;
  double now_ms_ = 0;
  std::optional<Activities> traced_;
};

// Right attention on a FakeDevice, with the costs and habits that the script gives it.
struct Script {
  std::string name;
  double ms = 1;  // of the forward pass, with a warm cache; the backward pass takes three times that
  size_t scratch_bytes = 0;
  size_t own_bytes = 0;
  bool materialised = false;
  bool repeatable_output = false;
  bool scalar_scales = false;
  Features features = kBaseFeatures;
  // Stands in for launching the forward pass. `launch` does that on the stream, and `compute` at once.
  struct Call {
    int number;  // from 0, in this case
    const Problem& problem;
    std::function<void()> launch;
    std::function<void()> compute;
  };
  std::function<void(const Call&)> forward{};
};

std::unique_ptr<Implementation> make_scripted(FakeDevice& device, Script script);

}  // namespace attnbench::test
