#include "cuda/nvml.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace attnbench::cuda {
namespace {

// The few parts of NVML's stable ABI that are used here; some toolkits ship without nvml.h.
constexpr int kSuccess = 0;
constexpr int kSmClock = 1;
constexpr uint64_t kPowerCap = 0x04;
constexpr uint64_t kHardwareSlowdown = 0x08;
constexpr uint64_t kThermalSlowdown = 0x20 | 0x40;
constexpr uint64_t kPowerBrake = 0x80;
constexpr uint64_t kNotAvailable = UINT64_MAX;

struct ProcessInfo {
  unsigned pid;
  uint64_t memory_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr unsigned kMaxProcesses = 256;

bool lists(const std::vector<GpuProcess>& processes, unsigned pid) {
  return std::ranges::find(processes, pid, &GpuProcess::pid) != processes.end();
}

}  // namespace

template <typename... Arguments>
bool Nvml::call(const char* function, Arguments... arguments) const {
  void* symbol = library_ == nullptr ? nullptr : dlsym(library_, function);
  return symbol != nullptr && reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...) == kSuccess;
}

// NVML stays loaded and initialised until the process ends, as PyTorch and plug-ins may share it.
Nvml::Nvml(int cuda_index) : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
  // NVML numbers cards differently from CUDA, so the bus address names the card.
  std::array<char, 32> bus_id{};
  if (cudaDeviceGetPCIBusId(bus_id.data(), static_cast<int>(bus_id.size()), cuda_index) != cudaSuccess ||
      !call("nvmlInit_v2") || !call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.data(), &device_)) {
    cudaGetLastError();
    library_ = nullptr;
  }
  call("nvmlDeviceGetMaxClockInfo", device_, kSmClock, &max_sm_mhz_);
  earlier_processes_ = processes();
}

void Nvml::identify_own_process() {
  std::vector<GpuProcess> listed = processes();
  if (const auto pid = static_cast<unsigned>(getpid()); lists(listed, pid)) {
    own_pid_ = pid;
    return;
  }
  std::erase_if(listed, [this](const GpuProcess& process) { return lists(earlier_processes_, process.pid); });
  if (listed.size() == 1) own_pid_ = listed.front().pid;
}

std::string Nvml::driver_version() const {
  std::array<char, 80> text{};
  call("nvmlSystemGetDriverVersion", text.data(), static_cast<unsigned>(text.size()));
  return text.data();
}

double Nvml::power_limit_w() const {
  unsigned milliwatts = 0;
  call("nvmlDeviceGetEnforcedPowerLimit", device_, &milliwatts);
  return milliwatts / 1000.0;
}

std::optional<ClockState> Nvml::clock() const {
  unsigned sm_mhz = 0;
  uint64_t reasons = 0;
  if (!call("nvmlDeviceGetClockInfo", device_, kSmClock, &sm_mhz)) return std::nullopt;
  if (!call("nvmlDeviceGetCurrentClocksEventReasons", device_, &reasons)) {
    call("nvmlDeviceGetCurrentClocksThrottleReasons", device_, &reasons);  // its name before driver 535
  }
  return ClockState{
      .sm_mhz = static_cast<int>(sm_mhz),
      .max_sm_mhz = static_cast<int>(max_sm_mhz_),
      .power_capped = (reasons & kPowerCap) != 0,
      .throttled = (reasons & (kPowerCap | kHardwareSlowdown | kThermalSlowdown | kPowerBrake)) != 0};
}

std::optional<std::vector<GpuProcess>> Nvml::other_processes() const {
  if (!own_pid_) return std::nullopt;
  std::vector<GpuProcess> others = processes();
  std::erase_if(others, [this](const GpuProcess& process) { return process.pid == *own_pid_; });
  return others;
}

std::vector<GpuProcess> Nvml::processes() const {
  std::vector<GpuProcess> found;
  for (const char* function :
       {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3"}) {
    std::array<ProcessInfo, kMaxProcesses> infos{};
    unsigned count = kMaxProcesses;
    if (!call(function, device_, &count, infos.data())) continue;
    for (const ProcessInfo& info : std::span(infos).first(count)) {
      if (lists(found, info.pid)) continue;
      found.push_back({info.pid, info.memory_bytes == kNotAvailable ? 0 : info.memory_bytes});
    }
  }
  return found;
}

}  // namespace attnbench::cuda
