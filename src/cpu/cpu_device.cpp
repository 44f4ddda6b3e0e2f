#include "cpu/cpu_device.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>
#include <functional>
#include <limits>
#include <new>
#include <numbers>
#include <optional>
#include <sstream>

#include "base/random.hpp"
#include "base/text.hpp"
#include "bench/buffer.hpp"
#include "bench/rounds.hpp"
#include "cpu/implementations.hpp"
#include "cpu/reference.hpp"
#include "cpu/rows.hpp"
#include "cpu/tiles.hpp"
#include "layer/operations.hpp"
#include "results/environment.hpp"
#include "spec/case.hpp"

namespace attnbench::cpu {
namespace {

constexpr size_t kKib = 1024;
constexpr size_t kAssumedL2Bytes = kKib * kKib;

// What follows `key` on the first line of the file that starts with it.
std::optional<std::string> line_after(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return std::nullopt;
}

std::optional<size_t> number_after(const std::string& path, std::string_view key = "") {
  std::istringstream text(line_after(path, key).value_or(""));
  size_t number = 0;
  return text >> number ? std::optional(number) : std::nullopt;
}

// The page cache counts as free, since the kernel gives it up first.
std::optional<size_t> cgroup_available_bytes(const std::string& folder, const std::string& limit_file,
                                             std::string_view used_key) {
  const std::optional<size_t> limit = number_after(folder + "/" + limit_file);
  if (!limit) return std::nullopt;
  return *limit - std::min(*limit, number_after(folder + "/memory.stat", used_key).value_or(0));
}

double best_seconds(const std::function<void()>& work) {
  double best = std::numeric_limits<double>::infinity();
  for (int repeat = 0; repeat < 3; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

std::string processor_name() {
  const std::string line = line_after("/proc/cpuinfo", "model name").value_or(": unknown CPU");
  return std::string(trim(line.substr(line.find(':') + 1)));
}

size_t l2_bytes() {
  const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? static_cast<size_t>(bytes) : kAssumedL2Bytes;
}

// What can be allocated without swapping or passing the container's limit.
size_t available_bytes() {
  const std::optional<size_t> available_kib = number_after("/proc/meminfo", "MemAvailable:");
  size_t bytes = available_kib ? *available_kib * kKib : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::string root = "/sys/fs/cgroup";
  const std::string own = root + line_after("/proc/self/cgroup", "0::").value_or("");
  for (const auto& limited :
       {cgroup_available_bytes(own, "memory.max", "anon "),
        cgroup_available_bytes(root, "memory.max", "anon "),
        cgroup_available_bytes(root + "/memory", "memory.limit_in_bytes", "total_rss ")}) {
    bytes = std::min(bytes, limited.value_or(bytes));
  }
  return bytes;
}

double measure_gemm_tflops() {
  constexpr int64_t kSize = 384;
  const Tile operand = Tile::Ones(kSize, kSize);
  Tile product;
  const double seconds = best_seconds([&] { multiply_by_transposed(operand, operand, 1, product); });
  return 2.0 * kSize * kSize * kSize / seconds / 1e12;
}

// Bytes read plus bytes written.
double measure_copy_gbps() {
  const Tile source = Tile::Ones(2048, 4096);
  Tile target;
  const double seconds = best_seconds([&] { target = source; });
  return 2.0 * static_cast<double>(source.size() * sizeof(float)) / seconds / 1e9;
}

std::string eigen_version() {
  return std::to_string(EIGEN_WORLD_VERSION) + "." + std::to_string(EIGEN_MAJOR_VERSION) + "." +
         std::to_string(EIGEN_MINOR_VERSION);
}

}  // namespace
}  // namespace attnbench::cpu

namespace attnbench {
namespace {

constexpr std::align_val_t kAlignment{256};

// Box and Muller's method: two normal values from two uniform ones.
void draw_pair(Random& random, float mean, float deviation, float* pair) {
  constexpr float kStep = 0x1p-24F;
  const uint64_t bits = random.next();
  const float radius = deviation * std::sqrt(-2 * std::log(static_cast<float>((bits >> 40U) + 1) * kStep));
  const float angle = 2 * std::numbers::pi_v<float> * static_cast<float>(bits & 0xFFFFFFU) * kStep;
  pair[0] = mean + radius * std::cos(angle);
  pair[1] = mean + radius * std::sin(angle);
}

}  // namespace

std::vector<std::string> cpu_implementation_names() {
  return {"naive", "fused"};
}

CpuDevice::CpuDevice() : l2_bytes_(cpu::l2_bytes()), available_bytes_(cpu::available_bytes()) {}

void CpuDevice::describe(Environment& environment, std::span<const Dtype> ceiling_dtypes) {
  environment.device = cpu::processor_name();
  environment.device_kind = "cpu";
  environment.memory_bytes = static_cast<int64_t>(memory().total_bytes);
  environment.l2_bytes = static_cast<int64_t>(l2_bytes_);
  environment.versions["eigen"] = cpu::eigen_version();
  environment.auto_flush = Flush::kAutoMethod;
  if (ceiling_dtypes.empty()) return;
  const double tflops = cpu::measure_gemm_tflops();  // every dtype is multiplied as float
  for (const Dtype dtype : ceiling_dtypes) {
    environment.ceilings.gemm_tflops[std::string(info_of(dtype).name)] = tflops;
  }
  environment.ceilings.copy_gbps = cpu::measure_copy_gbps();
}

std::unique_ptr<Implementation> CpuDevice::implementation(const std::string& name) {
  if (name == "naive") return cpu::make_materialised();
  return name == "fused" ? cpu::make_tiled() : nullptr;
}

std::unique_ptr<LayerOperations> CpuDevice::layer_operations() {
  return make_cpu_layer_operations();
}

size_t CpuDevice::free_bytes() const {
  size_t bytes = available_bytes_;
  for (const auto& [data, size] : allocations_) bytes -= size;
  return bytes;
}

void* CpuDevice::allocate(size_t bytes) {
  void* data = bytes <= free_bytes() ? ::operator new(bytes, kAlignment, std::nothrow) : nullptr;
  if (data == nullptr) throw OutOfMemoryError(bytes);
  allocations_[data] = bytes;
  return data;
}

void CpuDevice::deallocate(void* data) noexcept {
  allocations_.erase(data);
  ::operator delete(data, kAlignment);
}

MemoryState CpuDevice::memory() {
  return {.total_bytes = available_bytes_ / 2, .free_bytes = free_bytes()};
}

Timing CpuDevice::time(const TimedWork& work) {
  if (work.before) work.before();
  const auto start = std::chrono::steady_clock::now();
  if (work.work) work.work();
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  if (work.after) work.after();
  return {.ms = elapsed.count()};
}

void CpuDevice::fill_bytes(void* data, uint8_t value, size_t bytes) {
  std::memset(data, value, bytes);
}

void CpuDevice::fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation) {
  Random random(seed);
  std::vector<float> values(view.head_dim + 1);
  for (int64_t row = 0; row < row_count(view); ++row) {
    for (int64_t column = 0; column < view.head_dim; column += 2) {
      draw_pair(random, mean, deviation, &values[column]);
    }
    cpu::write_row(view, row_at(view, row), values.data());
  }
}

void CpuDevice::fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                              const int32_t* head_map) {
  std::vector<float> values(view.head_dim);
  for (int64_t number = 0; number < row_count(view); ++number) {
    const RowId row = row_at(view, number);
    const RowId from = {row.batch % source.batch, head_map == nullptr ? 0 : head_map[row.head],
                        row.token % source.tokens};
    const auto* channels = reinterpret_cast<const float*>(row_address(source, from));
    cpu::read_row(view, row, values.data());
    for (int64_t c = 0; c < source.head_dim; ++c) values[(first_channel + c) % view.head_dim] = channels[c];
    cpu::write_row(view, row, values.data());
  }
}

void CpuDevice::poison_tails(const TensorView& view, const int32_t* used) {
  for (int64_t number = 0; number < row_count(view); ++number) {
    const RowId row = row_at(view, number);
    if (row.token >= used[row.batch])
      std::memset(row_address(view, row), kPoison, view.head_dim * element_bytes(view.dtype));
  }
}

void CpuDevice::checksum(const void* data, size_t bytes, uint64_t* digest) {
  const auto* source = static_cast<const std::byte*>(data);
  const size_t whole_bytes = bytes - bytes % sizeof(uint64_t);
  uint64_t sum = 0;
  std::memcpy(&sum, source + whole_bytes, bytes - whole_bytes);
  for (size_t offset = 0; offset < whole_bytes; offset += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, source + offset, sizeof(word));
    sum += scramble(word ^ scramble(offset));
  }
  *digest = sum;
}

void CpuDevice::upload(void* data, const void* host, size_t bytes) {
  std::memcpy(data, host, bytes);
}

void CpuDevice::download(void* host, const void* data, size_t bytes) {
  std::memcpy(host, data, bytes);
}

std::vector<float> CpuDevice::gather_rows(const TensorView& view, std::span<const RowId> rows) {
  std::vector<float> values(rows.size() * view.head_dim);
  for (size_t i = 0; i < rows.size(); ++i) cpu::read_row(view, rows[i], &values[i * view.head_dim]);
  return values;
}

void CpuDevice::scatter_rows(const TensorView& view, std::span<const RowId> rows,
                             std::span<const float> values) {
  for (size_t i = 0; i < rows.size(); ++i) cpu::write_row(view, rows[i], &values[i * view.head_dim]);
}

std::optional<uint64_t> CpuDevice::find_non_finite(const TensorView& view) {
  std::vector<float> values(view.head_dim);
  for (int64_t row = 0; row < row_count(view); ++row) {
    cpu::read_row(view, row_at(view, row), values.data());
    const auto found =
        std::find_if(values.begin(), values.end(), [](float value) { return !std::isfinite(value); });
    if (found != values.end()) return row * view.head_dim + (found - values.begin());
  }
  return std::nullopt;
}

std::vector<float> CpuDevice::farthest_in_rows(const TensorView& view, float centre) {
  std::vector<float> values(view.head_dim);
  std::vector<float> farthest(row_count(view));
  for (int64_t row = 0; row < row_count(view); ++row) {
    cpu::read_row(view, row_at(view, row), values.data());
    farthest[row] = std::ranges::max(values, {}, [centre](float value) { return std::abs(value - centre); });
  }
  return farthest;
}

std::vector<ProductSums> CpuDevice::sum_products(const TensorView& a, const TensorView& b, int64_t group) {
  std::vector<ProductSums> sums(a.batch * a.heads / group * a.head_dim);
  std::vector<float> left(a.head_dim);
  std::vector<float> right(a.head_dim);
  for (int64_t row = 0; row < row_count(a); ++row) {
    cpu::read_row(a, row_at(a, row), left.data());
    cpu::read_row(b, row_at(a, row), right.data());
    ProductSums* channels = &sums[row / a.tokens / group * a.head_dim];
    for (int64_t c = 0; c < a.head_dim; ++c) {
      const double product = static_cast<double>(left[c]) * right[c];
      channels[c].sum += product;
      channels[c].sum_of_squares += product * product;
    }
  }
  return sums;
}

QueryReference CpuDevice::reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                               const Rounding& rounding) {
  return cpu::reference_query_rows(problem, rows, rounding);
}

KeyReference CpuDevice::reference_key_rows(const Problem& problem, int64_t batch, int64_t kv_head,
                                           std::span<const int64_t> keys, const Rounding& rounding) {
  return cpu::reference_key_rows(problem, batch, kv_head, keys, rounding);
}

std::vector<double> CpuDevice::reference_sink_gradients(const Problem& problem, int64_t batch,
                                                        int64_t kv_head) {
  return cpu::reference_sink_gradients(problem, batch, kv_head);
}

}  // namespace attnbench
