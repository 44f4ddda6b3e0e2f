// What is measured of the card itself: its ceilings, and the figures that `doctor` judges.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <variant>
#include <vector>

#include "bench/rounds.hpp"
#include "cuda/cuda_device.hpp"
#include "cuda/fp8_gemm.hpp"
#include "cuda/gpu.hpp"
#include "results/json.hpp"
#include "results/statistics.hpp"
#include "spec/case.hpp"

namespace attnbench::cuda {
namespace {

constexpr size_t kCopyBytes = size_t{1} << 30;  // far past any L2
// Few enough launches that the card stays under its power cap, and a slow card is not kept long.
constexpr size_t kMaxSamples = 5;
constexpr double kBudgetMs = 30;

Product square_product(void* memory, Dtype dtype, int64_t size) {
  const auto matrix = [&](int64_t index, bool transposed) {
    void* data =
        static_cast<std::byte*>(memory) + static_cast<size_t>(index * size * size) * element_bytes(dtype);
    return Matrices{.data = data, .row_stride = size, .transposed = transposed};
  };
  return {matrix(0, false), matrix(1, true), matrix(2, false), size, size, size, {1, 1, 1}};
}

// A square product of normal random matrices; zeros would draw less power and run faster.
class SquareGemm {
 public:
  SquareGemm(Gpu& gpu, Dtype dtype, int64_t size)
      : memory_(allocate_device(static_cast<size_t>(
            size * size * (2 * element_bytes(dtype) + element_bytes(info_of(dtype).output))))),
        gemm_(make_gemm(gpu.blas(), memory_.get(), dtype, size)) {
    constexpr int64_t kRow = 64;  // any dense view will do
    const attnbench_tensor operands{.data = memory_.get(), .token_stride = kRow};
    gpu.fill_normal({operands, dtype, 1, 1, 2 * size * size / kRow, kRow}, 0, 0, 1);
  }

  void launch() const {
    std::visit([](const auto& gemm) { gemm.launch(); }, gemm_);
  }

 private:
  using AnyGemm = std::variant<Gemm, Fp8Gemm>;

  static AnyGemm make_gemm(const Blas& blas, void* memory, Dtype dtype, int64_t size) {
    if (dtype == Dtype::kE4m3) return Fp8Gemm(blas, memory, size);
    return Gemm(blas, square_product(memory, dtype, size), dtype);
  }

  DeviceMemory memory_;
  AnyGemm gemm_;
};

double median_ms(Gpu& gpu, const std::function<void()>& launch) {
  gpu.time({.work = launch});  // loads the kernel
  std::vector<double> samples;
  for (double spent_ms = 0; samples.size() < kMaxSamples && spent_ms < kBudgetMs;
       spent_ms += samples.back()) {
    // The untimed launch keeps the GPU busy while the host queues the timed one.
    samples.push_back(gpu.time({.before = launch, .work = launch}).ms);
  }
  return median(samples);
}

double gemm_tflops(Gpu& gpu, Dtype dtype) {
  // True fp32 runs on the scalar units, which a smaller product already fills.
  const int64_t size = dtype == Dtype::kF32 ? 4096 : 8192;
  const SquareGemm gemm(gpu, dtype, size);
  return static_cast<double>(2 * size * size * size) / median_ms(gpu, [&] { gemm.launch(); }) / 1e9;
}

double copy_gbps(Gpu& gpu) {
  const DeviceMemory from = allocate_device(kCopyBytes);
  const DeviceMemory to = allocate_device(kCopyBytes);
  const double ms = median_ms(gpu, [&] {
    check(cudaMemcpyAsync(to.get(), from.get(), kCopyBytes, cudaMemcpyDeviceToDevice, gpu.stream()),
          "copying");
  });
  return 2.0 * kCopyBytes / ms / 1e6;
}

}  // namespace

Ceilings measure_ceilings(Gpu& gpu, std::span<const Dtype> dtypes) {
  Ceilings ceilings;
  if (gpu.memory().free_bytes < 2 * kCopyBytes) return ceilings;
  ceilings.copy_gbps = copy_gbps(gpu);
  for (const Dtype dtype : dtypes) {
    if (10 * gpu.properties().major + gpu.properties().minor < info_of(dtype).least_sm) continue;
    ceilings.gemm_tflops[std::string(info_of(dtype).name)] = gemm_tflops(gpu, dtype);
  }
  return ceilings;
}

namespace {

constexpr int kFloorSamples = 200;
constexpr int kNoiseRounds = 100;
constexpr int64_t kNoiseGemmSize = 4096;  // a few tenths of a millisecond, like a typical case

Json band_of(std::span<const double> values) {
  const Summary summary = summarize(values);
  return {{"median", summary.median}, {"p10", summary.p10}, {"p90", summary.p90}};
}

Json other_processes(const Gpu& gpu) {
  const auto processes = gpu.nvml().other_processes();
  if (!processes) return nullptr;
  Json list = Json::array();
  for (const GpuProcess& process : *processes)
    list.push_back({{"pid", process.pid}, {"bytes", process.memory_bytes}});
  return list;
}

Json timer_floor(Gpu& gpu) {
  const auto launch = [&] { check(kernels::launch_empty(1, gpu.stream()), "launching an empty kernel"); };
  gpu.time({.work = launch});
  std::vector<double> held_us;
  std::vector<double> unheld_us;
  for (int sample = 0; sample < kFloorSamples; ++sample) {
    const Timing held = gpu.time({.work = launch, .held = true});
    if (held.hold_timed_out) return nullptr;
    held_us.push_back(held.ms * 1000);
    unheld_us.push_back(gpu.time({.work = launch}).ms * 1000);
  }
  return {{"gated", band_of(held_us)}, {"ungated", band_of(unheld_us)}};
}

Json clock_summary(std::span<const ClockState> states) {
  if (states.empty()) return nullptr;
  const auto share = [&](bool ClockState::*flag) {
    return static_cast<double>(std::ranges::count(states, true, flag)) / static_cast<double>(states.size());
  };
  return {{"min_sm_mhz", std::ranges::min(states, {}, &ClockState::sm_mhz).sm_mhz},
          {"max_sm_mhz", states.front().max_sm_mhz},
          {"throttled_share", share(&ClockState::throttled)},
          {"power_capped_share", share(&ClockState::power_capped)}};
}

// Interleaves one GEMM with itself as a run would two implementations, and watches the clock meanwhile.
void add_noise_and_clock(Gpu& gpu, bool held, Json& diagnosis) {
  const SquareGemm gemm(gpu, Dtype::kF16, kNoiseGemmSize);
  const Flush flush(gpu, flush_sizes(gpu, kFlushAuto));
  TimedWork sample{.before = [&] { flush.enqueue(); }, .work = [&] { gemm.launch(); }};
  gpu.time(sample);
  sample.held = held;

  std::vector<double> times_ms;
  std::vector<double> ratios;
  std::vector<ClockState> states;
  for (int round = 0; round < kNoiseRounds; ++round) {
    const double first_ms = gpu.time(sample).ms;
    const double second_ms = gpu.time(sample).ms;
    times_ms.push_back(first_ms);
    ratios.push_back(round % 2 == 0 ? first_ms / second_ms : second_ms / first_ms);
    if (const std::optional<ClockState> state = gpu.clock()) states.push_back(*state);
  }
  diagnosis["noise"] = {{"ms", band_of(times_ms)}, {"ratio", band_of(ratios)}};
  diagnosis["clock"] = clock_summary(states);
}

}  // namespace
}  // namespace attnbench::cuda

namespace attnbench {

std::string diagnose_cuda(int index) {
  cuda::Gpu gpu(index);
  Json diagnosis = {{"free_bytes", gpu.memory().free_bytes},
                    {"other_processes", cuda::other_processes(gpu)},
                    {"timer_floor_us", cuda::timer_floor(gpu)},
                    {"noise", nullptr},
                    {"clock", nullptr}};
  const bool hold_works = !diagnosis["timer_floor_us"].is_null();
  Environment environment;
  gpu.describe(environment, {});
  try {
    cuda::add_noise_and_clock(gpu, hold_works, diagnosis);
    // Last, so that the power that the ceilings draw does not show as throttling above.
    environment.ceilings = cuda::measure_ceilings(
        gpu, std::array{Dtype::kF16, Dtype::kBf16, Dtype::kTf32, Dtype::kF32, Dtype::kE4m3});
  } catch (const OutOfMemoryError&) {
    // A full card is a finding, not a failure: `noise` stays null.
    diagnosis["noise"] = nullptr;
  }
  diagnosis["environment"] = environment_to_json(environment);
  return dump_json(diagnosis);
}

}  // namespace attnbench
