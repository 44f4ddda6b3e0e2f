// The machine, the build and the command that produced a result file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace attnbench {

// What the card reached on a large GEMM and a large copy: the two roofs of the roofline.
struct Ceilings {
  std::map<std::string, double> gemm_tflops{};  // by the dtype's name
  double copy_gbps = 0;                         // bytes read plus bytes written, in 1e9 a second
};

// Zero or empty means unknown, and is left out of the file.
struct Environment {
  std::string device{};              // the model: "NVIDIA H100 80GB HBM3"
  std::string device_kind{};         // "cuda" or "cpu"
  std::string compute_capability{};  // "9.0"
  std::int64_t memory_bytes = 0;
  std::int64_t l2_bytes = 0;
  double power_limit_w = 0;
  std::string host{};
  std::string commit{};
  std::string program_hash{};
  std::map<std::string, std::string> plugin_hashes{};  // by implementation name
  std::map<std::string, std::string> versions{};       // as loaded: "driver", "cuda", "cublas", "cudnn", ...
  Ceilings ceilings{};
  std::map<std::string, std::string> source_hashes{};  // of what plug-ins load, by "IMPL: FILE"
  std::string auto_flush{};             // how `flush_mib: auto` left the cache: "clean", or if empty dirty
  std::string started{};                // in UTC: "2026-01-31T09:30:00Z"
  std::vector<std::string> commands{};  // quoted for a shell; one for each shard
};

// The device's model, which says CPU if it is one.
inline std::string device_label(const Environment& environment) {
  if (environment.device_kind != "cpu" || environment.device.starts_with("CPU")) return environment.device;
  return "CPU (" + environment.device + ")";
}

}  // namespace attnbench
