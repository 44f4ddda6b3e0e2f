#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnbench {

enum class DeviceKind { kCuda, kCpu };
enum class Regime { kBurst, kSustained };

struct DeviceId {
  DeviceKind kind = DeviceKind::kCuda;
  int index = 0;

  bool operator==(const DeviceId&) const = default;
};

// What holds for every case of a run.
struct Settings {
  std::vector<std::string> impls = {"naive", "fused"};  // distinct, with aliases resolved
  std::string baseline = "naive";                       // one of impls
  DeviceId device;
  double seconds = 0.5;                 // the budget per case, unless samples is set
  std::optional<std::int64_t> samples;  // a fixed count
  std::optional<std::int64_t> warmup;   // unset: at least 3 rounds, and until the clock is up
  Regime regime = Regime::kBurst;
  std::optional<std::int64_t> mem_limit_bytes;  // unset: the device's
  double timeout_seconds = 60;
  std::uint64_t seed = 0;

  bool operator==(const Settings&) const = default;
};

std::string_view to_string(DeviceKind kind);
std::string_view to_string(Regime regime);
std::string to_string(DeviceId device);  // "cpu", "cuda" or "cuda:1"

// Reads what to_string writes. Throws InputError.
DeviceId parse_device(std::string_view text);

// Resolves aliases ("flash" is "fused") and the letter case of built-in names. Other names are kept.
std::string canonical_impl(std::string_view name);

}  // namespace attnbench
