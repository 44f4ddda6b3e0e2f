#include "spec/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "spec/knobs.hpp"

namespace attnbench {
namespace {

constexpr auto kKnownImpls = std::to_array<KnownImpl>({
    {"naive", false, "two GEMMs around a softmax, with the scores in memory", true},
    {"fused", false, "attnbench's online-softmax kernel (alias: flash)"},
    {"cudnn", false, "cuDNN's fused attention"},
    {"torch-naive", true, "softmax(q @ kT * scale) @ v in PyTorch", true},
    {"torch-sdpa", true, "PyTorch's SDPA, with the backend that it picks"},
    {"torch-flash", true, "SDPA's FlashAttention backend"},
    {"torch-efficient", true, "SDPA's memory-efficient backend"},
    {"torch-cudnn", true, "SDPA's cuDNN backend"},
    {"torch-math", true, "SDPA's math backend", true},
    {"torch-flex", true, "compiled FlexAttention"},
    {"flash-attn-2", true, "the FlashAttention-2 package"},
    {"flash-attn-3", true, "the FlashAttention-3 package"},
    {"flash-attn-4", true, "the FlashAttention-4 package"},
    {"flashinfer", true, "FlashInfer, for inference"},
});

}  // namespace

std::span<const KnownImpl> known_impls() {
  return kKnownImpls;
}

const KnownImpl* find_known_impl(std::string_view name) {
  const auto* found =
      std::ranges::find(kKnownImpls, name.starts_with("fused:") ? "fused" : name, &KnownImpl::name);
  return found == kKnownImpls.end() ? nullptr : found;
}

bool is_known_materialised(std::string_view name) {
  const KnownImpl* known = find_known_impl(name);
  return known != nullptr && known->materialised;
}

std::string canonical_impl(std::string_view name) {
  std::string folded = to_lower(name);
  if (folded == "flash" || folded.starts_with("flash:"))
    folded.replace(0, std::string_view("flash").size(), "fused");
  return find_known_impl(folded) != nullptr ? folded : std::string(name);
}

namespace {

constexpr std::int64_t kMostRounds = 1'000'000;
constexpr std::int64_t kHighestDevice = 1023;
constexpr std::size_t kMostImpls = 1000 + kMostCombinations;
constexpr double kLongestSeconds = 1e6;

double parse_seconds(std::string_view text) {
  const double seconds = parse_number(text);
  if (seconds <= 0 || seconds > kLongestSeconds) {
    throw InputError(
        fmt::format("{} is out of range: give seconds above 0, up to {}", in_quotes(text), kLongestSeconds));
  }
  return seconds;
}

Regime parse_regime(std::string_view text) {
  std::vector<std::string> valid;
  for (const Regime regime : {Regime::kBurst, Regime::kSustained}) {
    if (to_lower(trim(text)) == to_string(regime)) return regime;
    valid.emplace_back(to_string(regime));
  }
  throw InputError(unknown_name("regime", text, valid));
}

std::vector<std::string> parse_impls(std::string_view text) {
  std::vector<std::string> impls;
  for (const std::string& item : split_list(text)) {
    const std::string name = canonical_impl(parse_name(item));
    if (std::ranges::find(impls, name) == impls.end()) impls.push_back(name);
    if (impls.size() > kMostImpls) throw InputError(fmt::format("more than {} implementations", kMostImpls));
  }
  return impls;
}

void read_tolerances(Settings& settings, std::string_view text) {
  for (const std::string& item : split_list(text)) {
    const std::size_t equals = item.rfind('=');
    if (equals == std::string::npos)
      throw InputError(fmt::format("{} is not IMPL=ERROR, such as mine=0.06", in_quotes(item)));
    const std::string impl = canonical_impl(parse_name(item.substr(0, equals)));
    std::string_view amount = std::string_view(item).substr(equals + 1);
    const bool is_percentage = amount.ends_with('%');
    amount.remove_suffix(is_percentage ? 1 : 0);
    const double error = parse_number(amount) / (is_percentage ? 100 : 1);
    // An output of zeros has an error of 1.
    if (error <= 0 || error >= 1)
      throw InputError(fmt::format("{} needs a relative error above 0 and below 1", in_quotes(item)));
    if (!settings.tolerances.emplace(impl, error).second)
      throw InputError(fmt::format("{} is given more than once", in_quotes(impl)));
  }
}

SettingValue write_tolerances(const Settings& settings) {
  std::vector<std::string> items;
  for (const auto& [impl, error] : settings.tolerances) items.push_back(fmt::format("{}={}", impl, error));
  return items;
}

SettingValue if_set(const std::optional<std::int64_t>& value) {
  return value ? SettingValue(*value) : SettingValue();
}

constexpr auto kSettings = std::to_array<Setting>({
    {"impls", "NAMES", "Implementations to compare; `run --list` names them", "naive,fused",
     [](Settings& s, std::string_view text) { s.impls = parse_impls(text); },
     [](const Settings& s) { return SettingValue(s.impls); }},
    {"baseline", "NAME", "What speed-ups are relative to", "naive if present, else the first",
     [](Settings& s, std::string_view text) { s.baseline = canonical_impl(parse_name(text)); },
     [](const Settings& s) { return SettingValue(s.baseline); }},
    {"device", "DEVICE", "cuda, cuda:N or cpu", "cuda",
     [](Settings& s, std::string_view text) { s.device = parse_device(text); },
     [](const Settings& s) { return SettingValue(to_string(s.device)); }},
    {"seconds", "S", "Time budget of a case, which still gets 10 samples", "0.5",
     [](Settings& s, std::string_view text) { s.seconds = parse_seconds(text); },
     [](const Settings& s) { return s.samples ? SettingValue() : SettingValue(s.seconds); }},
    {"samples", "N", "A fixed count of samples in place of the budget", "",
     [](Settings& s, std::string_view text) { s.samples = parse_count(text, 1, kMostRounds); },
     [](const Settings& s) { return if_set(s.samples); }},
    {"warmup", "N", "Rounds discarded", "at least 3, and until the clock is up",
     [](Settings& s, std::string_view text) { s.warmup = parse_count(text, 0, kMostRounds); },
     [](const Settings& s) { return if_set(s.warmup); }},
    {"regime", "REGIME", "burst rests at the power cap; sustained runs back to back", "burst",
     [](Settings& s, std::string_view text) { s.regime = parse_regime(text); },
     [](const Settings& s) { return SettingValue(std::string(to_string(s.regime))); }},
    {"mem_limit", "SIZE", "Behave as a device of this size, such as 24GiB", "the device's",
     [](Settings& s, std::string_view text) { s.mem_limit_bytes = parse_bytes(text); },
     [](const Settings& s) { return if_set(s.mem_limit_bytes); }},
    {"timeout", "S", "Seconds that one implementation may go without progress", "60",
     [](Settings& s, std::string_view text) { s.timeout_seconds = parse_seconds(text); },
     [](const Settings& s) { return SettingValue(s.timeout_seconds); }},
    {"seed", "N", "Seed of the inputs", "0",
     [](Settings& s, std::string_view text) {
       s.seed = static_cast<std::uint64_t>(parse_count(text, 0, kLargestExactInteger));
     },
     [](const Settings& s) { return SettingValue(static_cast<std::int64_t>(s.seed)); }},
    {"tolerance", "IMPL=ERROR", "Time an approximate implementation, if its relative error is at most this",
     "", read_tolerances, write_tolerances},
});

}  // namespace

std::optional<double> Settings::tolerance_of(std::string_view impl) const {
  auto found = tolerances.find(impl);
  if (found == tolerances.end()) found = tolerances.find(without_knobs(impl));
  return found == tolerances.end() ? std::nullopt : std::optional(found->second);
}

std::span<const Setting> setting_table() {
  return kSettings;
}

std::string_view to_string(DeviceKind kind) {
  return kind == DeviceKind::kCpu ? "cpu" : "cuda";
}
std::string_view to_string(Regime regime) {
  return regime == Regime::kBurst ? "burst" : "sustained";
}

std::string to_string(DeviceId device) {
  return device.index == 0 ? std::string(to_string(device.kind))
                           : fmt::format("{}:{}", to_string(device.kind), device.index);
}

DeviceId parse_device(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  const std::string name = to_lower(trim(text));
  if (name == "cpu") return {DeviceKind::kCpu, 0};
  if (name == "cuda") return {DeviceKind::kCuda, 0};
  if (!name.starts_with(kNumbered)) {
    throw InputError(fmt::format("unknown device {}; expected cuda, cuda:N or cpu", in_quotes(text)));
  }
  return {DeviceKind::kCuda, static_cast<int>(parse_count(name.substr(kNumbered.size()), 0, kHighestDevice))};
}

}  // namespace attnbench
