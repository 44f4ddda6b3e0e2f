#include "results/environment.hpp"

namespace attnbench {

std::string device_label(const Environment& environment) {
  if (environment.device_kind != "cpu" || environment.device.starts_with("CPU")) return environment.device;
  return "CPU (" + environment.device + ")";
}

}  // namespace attnbench
