// Reads a card's clocks, power limit and processes through NVML. It never changes a setting.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "bench/device.hpp"

namespace attnbench::cuda {

struct GpuProcess {
  unsigned pid = 0;
  size_t memory_bytes = 0;  // 0 if the driver does not say
};

// The library comes with the driver and is loaded at run time. Without it every reading is empty or zero.
class Nvml {
 public:
  // Construct it before the CUDA context: it tells this process from the others by what appears afterwards.
  explicit Nvml(int cuda_index);

  // Call once the context exists. In a container NVML may list the host's process ids, not ours.
  void identify_own_process();

  std::string driver_version() const;
  double power_limit_w() const;
  std::optional<ClockState> clock() const;
  // Empty if the driver does not list this process, since it may then be hiding others too.
  std::optional<std::vector<GpuProcess>> other_processes() const;

 private:
  template <typename... Arguments>
  bool call(const char* function, Arguments... arguments) const;
  std::vector<GpuProcess> processes() const;

  void* library_ = nullptr;
  void* device_ = nullptr;
  unsigned max_sm_mhz_ = 0;
  std::vector<GpuProcess> earlier_processes_;
  std::optional<unsigned> own_pid_;
};

}  // namespace attnbench::cuda
