// A CUDA GPU as a Device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "bench/device.hpp"
#include "cuda/blas.hpp"
#include "cuda/nvml.hpp"
#include "cuda/runtime.hpp"
#include "harness/hold.hpp"
#include "results/environment.hpp"

namespace attnbench::cuda {

// Times work on a stream between two events, with the host kept out of the pair.
class Timer {
 public:
  explicit Timer(cudaStream_t stream);

  // As Device::time.
  Timing time(const TimedWork& work);

 private:
  void enqueue(const TimedWork& work);

  cudaStream_t stream_;
  Event start_ = make_event();
  Event stop_ = make_event();
  Owned<kernels::HoldFlags*, cudaFreeHost> flags_;
  kernels::HoldFlags* device_flags_ = nullptr;
  uint32_t ticket_ = 0;
};

// One CUDA GPU and the stream that all of its work goes on.
class Gpu final : public Device {
 public:
  explicit Gpu(int index);

  const cudaDeviceProp& properties() const { return properties_; }
  const Nvml& nvml() const { return nvml_; }
  cudaStream_t stream() const { return stream_.get(); }
  // Started on first use, which takes a good part of a second.
  const Blas& blas();

  DeviceHandle handle() const override { return {ATTNBENCH_CUDA, index_, stream_.get()}; }
  void describe(Environment& environment, std::span<const Dtype> ceiling_dtypes) override;
  std::unique_ptr<Implementation> implementation(const std::string& name) override;
  std::unique_ptr<LayerOperations> layer_operations() override;

  void* allocate(size_t bytes) override;
  void deallocate(void* data) noexcept override { cudaFree(data); }
  MemoryState memory() override;
  size_t cache_bytes() const override { return static_cast<size_t>(properties_.l2CacheSize); }

  void synchronize() override { synchronize_gpu(); }
  Timing time(const TimedWork& work) override { return timer_.time(work); }
  std::optional<ClockState> clock() override { return nvml_.clock(); }
  void push_range(const std::string& name) override;
  void pop_range() override;
  std::unique_ptr<Tracer> start_tracing() override;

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
  bool reference_takes_batches() const override { return true; }
  QueryReference reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                      const Rounding& rounding) override;
  KeyReference reference_key_rows(const Problem& problem, int64_t batch, int64_t kv_head,
                                  std::span<const int64_t> keys, const Rounding& rounding) override;
  std::vector<double> reference_sink_gradients(const Problem& problem, int64_t batch,
                                               int64_t kv_head) override;

 private:
  const double* reference_totals(const Problem& problem, int64_t batch, int64_t kv_head,
                                 const Rounding& rounding);

  int index_;
  Nvml nvml_;  // before properties_, which starts the context
  cudaDeviceProp properties_;
  Stream stream_ = make_stream();
  Timer timer_{stream_.get()};
  std::optional<Blas> blas_;
  Staging indices_{stream_.get()};
  Staging values_{stream_.get()};
  Staging gradients_{stream_.get()};
  Staging row_statistics_{stream_.get()};
};

// The most that the card reaches on a large GEMM and a large copy.
// Takes a few tens of milliseconds a ceiling. A dtype that the card has no tensor cores for is left out, and
// so is everything if under 2 GiB are free.
Ceilings measure_ceilings(Gpu& gpu, std::span<const Dtype> dtypes);

}  // namespace attnbench::cuda
