// The host as a device. Its stream is the calling thread, so work is done by the time it is enqueued.
#pragma once

#include <map>

#include "bench/device.hpp"

namespace attnbench {

std::vector<std::string> cpu_implementation_names();

class CpuDevice : public Device {
 public:
  CpuDevice();

  DeviceHandle handle() const override { return {.kind = ATTNBENCH_CPU}; }
  void describe(Environment& environment, std::span<const Dtype> ceiling_dtypes) override;
  std::unique_ptr<Implementation> implementation(const std::string& name) override;
  std::unique_ptr<LayerOperations> layer_operations() override;

  void* allocate(size_t bytes) override;
  void deallocate(void* data) noexcept override;
  MemoryState memory() override;
  size_t cache_bytes() const override { return l2_bytes_; }

  void synchronize() override {}
  Timing time(const TimedWork& work) override;

  void fill_bytes(void* data, uint8_t value, size_t bytes) override;
  void fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation) override;
  void fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                     const int32_t* head_map) override;
  void poison_tails(const TensorView& view, const int32_t* used) override;
  void checksum(const void* data, size_t bytes, uint64_t* digest) override;

  void upload(void* data, const void* host, size_t bytes) override;
  void download(void* host, const void* data, size_t bytes) override;
  std::vector<float> gather_rows(const TensorView& view, std::span<const RowId> rows) override;
  void scatter_rows(const TensorView& view, std::span<const RowId> rows,
                    std::span<const float> values) override;
  std::optional<uint64_t> find_non_finite(const TensorView& view) override;
  std::vector<float> farthest_in_rows(const TensorView& view, float centre) override;
  std::vector<ProductSums> sum_products(const TensorView& a, const TensorView& b, int64_t group) override;
  QueryReference reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                      const Rounding& rounding) override;
  KeyReference reference_key_rows(const Problem& problem, int64_t batch, int64_t kv_head,
                                  std::span<const int64_t> keys, const Rounding& rounding) override;
  std::vector<double> reference_sink_gradients(const Problem& problem, int64_t batch,
                                               int64_t kv_head) override;

 private:
  size_t free_bytes() const;

  size_t l2_bytes_;
  // At start-up. Linux grants more than it has and kills the process later, so allocate() counts for itself.
  size_t available_bytes_;
  std::map<void*, size_t> allocations_;
};

}  // namespace attnbench
