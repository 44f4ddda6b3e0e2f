#include "cuda/gpu.hpp"

#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <new>

#include "bench/rounds.hpp"
#include "cuda/cuda_device.hpp"
#include "cuda/cupti.hpp"
#include "cuda/implementations.hpp"
#include "cuda/runtime.hpp"
#include "harness/reference.hpp"
#include "harness/tensor_ops.hpp"
#include "layer/operations.hpp"
#include "results/environment.hpp"

namespace attnbench::cuda {
namespace {

// Far longer than any host takes to enqueue a sample. Work that waits for the device pays it once a case.
constexpr uint64_t kHoldTimeoutNs = 500'000'000;

// Releases the stream however the scope ends.
class HoldRelease {
 public:
  HoldRelease(kernels::HoldFlags& flags, uint32_t ticket) : flags_(flags), ticket_(ticket) {}
  HoldRelease(const HoldRelease&) = delete;
  HoldRelease& operator=(const HoldRelease&) = delete;
  ~HoldRelease() { flags_.released = ticket_; }

 private:
  kernels::HoldFlags& flags_;
  uint32_t ticket_;
};

}  // namespace

Timer::Timer(cudaStream_t stream) : stream_(stream) {
  void* host = nullptr;
  void* device = nullptr;
  check(cudaHostAlloc(&host, sizeof(kernels::HoldFlags), cudaHostAllocMapped), "allocating the hold's flags");
  flags_.reset(new (host) kernels::HoldFlags{});
  check(cudaHostGetDevicePointer(&device, host, 0), "mapping the hold's flags");
  device_flags_ = static_cast<kernels::HoldFlags*>(device);
}

Timing Timer::time(const TimedWork& work) {
  ++ticket_;
  enqueue(work);
  synchronize_gpu();
  float ms = 0;
  check(cudaEventElapsedTime(&ms, start_.get(), stop_.get()), "reading the timer");
  return {.ms = ms, .hold_timed_out = flags_->timed_out == ticket_};
}

void Timer::enqueue(const TimedWork& work) {
  const HoldRelease release(*flags_, ticket_);
  if (work.held)
    check(kernels::hold_stream(device_flags_, ticket_, kHoldTimeoutNs, stream_), "holding the stream");
  if (work.before) work.before();
  check(cudaEventRecord(start_.get(), stream_), "starting the timer");
  if (work.work) work.work();
  check(cudaEventRecord(stop_.get(), stream_), "stopping the timer");
  if (work.after) work.after();
}

namespace {

// Kept free, so that a case that only just fits does not fail later, when a library loads a kernel.
constexpr size_t kReserveBytes = size_t{256} << 20;

size_t usable_bytes() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "reading the free memory");
  return free_bytes - std::min(free_bytes, kReserveBytes);
}

}  // namespace

Gpu::Gpu(int index) : index_(index), nvml_(index), properties_(select_gpu(index)) {
  nvml_.identify_own_process();
}

const Blas& Gpu::blas() {
  if (!blas_) blas_.emplace(stream());
  return *blas_;
}

void Gpu::describe(Environment& environment, std::span<const Dtype> ceiling_dtypes) {
  environment.device = properties_.name;
  environment.device_kind = "cuda";
  environment.compute_capability = fmt::format("{}.{}", properties_.major, properties_.minor);
  environment.memory_bytes = static_cast<int64_t>(properties_.totalGlobalMem);
  environment.l2_bytes = properties_.l2CacheSize;
  environment.power_limit_w = nvml_.power_limit_w();
  if (const std::string driver = nvml_.driver_version(); !driver.empty())
    environment.versions["driver"] = driver;
  environment.versions["cuda"] = runtime_version();
  environment.versions["cublas"] = cublas_version();
  environment.auto_flush = Flush::kAutoMethod;
  if (ceiling_dtypes.empty()) return;
  environment.ceilings = measure_ceilings(*this, ceiling_dtypes);
  rest_until_unthrottled(*this);
}

std::unique_ptr<Implementation> Gpu::implementation(const std::string& name) {
  return name == "naive" ? make_naive(blas()) : make_fused(name, stream());
}

std::unique_ptr<LayerOperations> Gpu::layer_operations() {
  return make_cuda_layer_operations(blas());
}

void* Gpu::allocate(size_t bytes) {
  if (bytes > usable_bytes()) throw OutOfMemoryError(bytes);
  return allocate_device(bytes).release();
}

MemoryState Gpu::memory() {
  MemoryState state{.total_bytes = properties_.totalGlobalMem, .free_bytes = usable_bytes()};
  for (const GpuProcess& process : nvml_.other_processes().value_or(std::vector<GpuProcess>())) {
    state.other_processes_bytes += process.memory_bytes;
  }
  return state;
}

void Gpu::push_range(const std::string& name) {
  nvtxRangePushA(name.c_str());
}

void Gpu::pop_range() {
  nvtxRangePop();
}

std::unique_ptr<Tracer> Gpu::start_tracing() {
  return make_cupti_tracer(index_, properties_, stream());
}

void Gpu::fill_bytes(void* data, uint8_t value, size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(data, value, bytes, stream()), "filling memory");
}

void Gpu::fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation) {
  check(kernels::fill_normal(view, seed, mean, deviation, stream()), "filling a tensor");
}

void Gpu::fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                        const int32_t* head_map) {
  check(kernels::fill_channels(view, first_channel, source, head_map, stream()), "filling a tensor");
}

void Gpu::poison_tails(const TensorView& view, const int32_t* used) {
  check(kernels::poison_tails(view, used, stream()), "filling a tensor");
}

void Gpu::checksum(const void* data, size_t bytes, uint64_t* digest) {
  check(kernels::checksum(data, bytes, digest, stream()), "taking a checksum");
}

void Gpu::upload(void* data, const void* host, size_t bytes) {
  check(cudaMemcpyAsync(data, host, bytes, cudaMemcpyHostToDevice, stream()), "copying to the GPU");
  check(cudaStreamSynchronize(stream()), "device fault");
}

void Gpu::download(void* host, const void* data, size_t bytes) {
  copy_to_host(host, data, bytes, stream());
}

std::vector<float> Gpu::gather_rows(const TensorView& view, std::span<const RowId> rows) {
  if (rows.empty()) return {};
  const size_t count = rows.size() * static_cast<size_t>(view.head_dim);
  check(kernels::gather_rows(view, indices_.upload(rows), std::ssize(rows), values_.reserve<float>(count),
                             stream()),
        "reading rows");
  return values_.download<float>(count);
}

void Gpu::scatter_rows(const TensorView& view, std::span<const RowId> rows, std::span<const float> values) {
  if (rows.empty()) return;
  check(
      kernels::scatter_rows(view, indices_.upload(rows), std::ssize(rows), values_.upload(values), stream()),
      "writing rows");
}

std::optional<uint64_t> Gpu::find_non_finite(const TensorView& view) {
  check(kernels::find_non_finite(view, values_.reserve<uint64_t>(1), stream()), "scanning a tensor");
  const uint64_t index = values_.download<uint64_t>(1).front();
  if (index == UINT64_MAX) return std::nullopt;
  return index;
}

std::vector<float> Gpu::farthest_in_rows(const TensorView& view, float centre) {
  const auto count = static_cast<size_t>(row_count(view));
  check(kernels::farthest_in_rows(view, centre, values_.reserve<float>(count), stream()),
        "scanning a tensor");
  return values_.download<float>(count);
}

std::vector<ProductSums> Gpu::sum_products(const TensorView& a, const TensorView& b, int64_t group) {
  static_assert(sizeof(ProductSums) == 2 * sizeof(double));
  const auto count = static_cast<size_t>(a.batch * a.heads / group * a.head_dim);
  check(kernels::sum_products(a, b, group, values_.reserve<double>(2 * count), stream()), "summing products");
  return values_.download<ProductSums>(count);
}

QueryReference Gpu::reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                         const Rounding& rounding) {
  if (rows.empty()) return {};
  const size_t count = rows.size() * static_cast<size_t>(problem.head_dim);
  const size_t o_count = rows.size() * static_cast<size_t>(problem.value_dim());
  double* d_q = has_backward(problem) ? gradients_.reserve<double>(count) : nullptr;
  check(kernels::reference_query_rows(problem, rounding, indices_.upload(rows), std::ssize(rows),
                                      {.o = values_.reserve<double>(o_count), .d_q = d_q}, stream()),
        "computing the reference");
  return {.o = values_.download<double>(o_count),
          .d_q = d_q == nullptr ? std::vector<double>() : gradients_.download<double>(count)};
}

const double* Gpu::reference_totals(const Problem& problem, int64_t batch, int64_t kv_head,
                                    const Rounding& rounding) {
  auto* totals = row_statistics_.reserve<double>(static_cast<size_t>(2 * problem.group() * problem.seq));
  if (!rounding.active()) {
    check(kernels::reference_totals(problem, batch, kv_head, totals, stream()), "computing the reference");
    return totals;
  }
  // The model takes a query's totals from its rounded O, so it computes all of that, a head at a time.
  std::vector<RowId> rows(problem.seq);
  auto* o = values_.reserve<double>(static_cast<size_t>(problem.seq * problem.value_dim()));
  for (int64_t head = 0; head < problem.group(); ++head) {
    for (int64_t token = 0; token < problem.seq; ++token)
      rows[token] = {batch, kv_head * problem.group() + head, token};
    check(kernels::reference_query_rows(problem, rounding, indices_.upload<RowId>(rows), problem.seq,
                                        {.o = o, .totals = totals + 2 * head * problem.seq}, stream()),
          "computing the reference");
  }
  synchronize();  // before the caller reuses the staging arrays
  return totals;
}

KeyReference Gpu::reference_key_rows(const Problem& problem, int64_t batch, int64_t kv_head,
                                     std::span<const int64_t> keys, const Rounding& rounding) {
  if (keys.empty()) return {};
  const size_t count = keys.size() * static_cast<size_t>(problem.head_dim);
  const size_t v_count = keys.size() * static_cast<size_t>(problem.value_dim());
  const double* totals = reference_totals(problem, batch, kv_head, rounding);
  check(kernels::reference_key_rows(problem, rounding, batch, kv_head, indices_.upload(keys),
                                    std::ssize(keys), totals, gradients_.reserve<double>(count),
                                    values_.reserve<double>(v_count), stream()),
        "computing the reference");
  return {.d_k = gradients_.download<double>(count), .d_v = values_.download<double>(v_count)};
}

std::vector<double> Gpu::reference_sink_gradients(const Problem& problem, int64_t batch, int64_t kv_head) {
  const int64_t rows = problem.group() * problem.seq;
  reference_totals(problem, batch, kv_head, {});
  const std::vector<double> totals = row_statistics_.download<double>(2 * rows);
  const std::vector<float> sinks = gather_rows(problem.sink_logits, std::array{RowId{}});
  std::vector<double> sums(problem.group());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t in_group = row / problem.seq;
    sums[in_group] -=
        std::exp(sinks[kv_head * problem.group() + in_group] - totals[2 * row]) * totals[2 * row + 1];
  }
  return sums;
}

}  // namespace attnbench::cuda

namespace attnbench {

std::unique_ptr<Device> open_cuda_device(int index) {
  return std::make_unique<cuda::Gpu>(index);
}

std::vector<std::string> cuda_implementation_names() {
  std::vector<std::string> names = cuda::fused_names();
  names.insert(names.begin(), "naive");
  return names;
}

}  // namespace attnbench
