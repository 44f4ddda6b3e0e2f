#include "plugins/plugin.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "problem/abi.hpp"
#include "problem/features.hpp"

namespace attnbench {
namespace {

constexpr const char* kEntryPoint = "attnbench_get_plugin";

[[noreturn]] void refuse(const std::string& source, const std::string& cause) {
  throw InputError(fmt::format("plug-in {}: {}", source, cause));
}

}  // namespace

attnbench_plugin load_plugin(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) refuse(path.string(), "no such file");
  if (!std::filesystem::is_regular_file(path, ignored)) refuse(path.string(), "not a regular file");
  // A name without a slash would be looked up on the library path.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse(path.string(), fmt::format("cannot be loaded: {}", dlerror()));
  const auto entry_point = reinterpret_cast<decltype(&attnbench_get_plugin)>(dlsym(library, kEntryPoint));
  if (entry_point == nullptr)
    refuse(path.string(), fmt::format("it does not export the symbol {}", kEntryPoint));
  return adopt_plugin(entry_point(), path.string());
}

attnbench_plugin adopt_plugin(const attnbench_plugin* declared, const std::string& source) {
  if (declared == nullptr) refuse(source, fmt::format("{} returned NULL", kEntryPoint));
  attnbench_plugin plugin{};
  std::memcpy(&plugin, declared, std::min(declared->struct_bytes, sizeof(plugin)));
  if (plugin.abi_version == 0) refuse(source, "struct_bytes or abi_version is not set");
  if (plugin.abi_version > ATTNBENCH_PLUGIN_ABI_VERSION) {
    refuse(source, fmt::format("its ABI version {} is newer than this program's, {}", plugin.abi_version,
                               ATTNBENCH_PLUGIN_ABI_VERSION));
  }
  if (plugin.forward == nullptr) refuse(source, "it has no forward callback");
  return plugin;
}

std::vector<std::string> knob_names(const attnbench_plugin& plugin) {
  if (plugin.knobs == nullptr || trim(plugin.knobs).empty()) return {};
  return with_context("a plug-in's list of knobs", [&] { return split_list(plugin.knobs); });
}

namespace {

// No device has this much, and sums of such sizes cannot overflow.
constexpr size_t kMaxBytes = size_t{1} << 60U;

Traits traits_of(const attnbench_plugin& plugin) {
  const bool own_dropout = (plugin.features & ATTNBENCH_FEATURE_OWN_DROPOUT) != 0;
  return {.features = plugin.features | (own_dropout ? Features{ATTNBENCH_FEATURE_DROPOUT} : 0),
          .materialised = plugin.materialised != 0,
          .own_dropout = own_dropout,
          .scalar_scales = (plugin.features & ATTNBENCH_FEATURE_SCALAR_SCALES) != 0};
}

// The plug-in may have filled the field without ending it.
std::string text_of(std::span<const char> field) {
  return {field.data(), strnlen(field.data(), field.size())};
}

class PluginOperator final : public Operator {
 public:
  PluginOperator(const attnbench_plugin& plugin, const std::string& name,
                 std::span<const attnbench_knob> knobs, const DeviceHandle& device, const Problem& problem)
      : plugin_(plugin),
        problem_(problem),
        call_{.struct_bytes = sizeof(attnbench_call),
              .user = plugin.user,
              .device_kind = device.kind,
              .device_index = device.index,
              .stream = device.stream,
              .problem = problem_.get(),
              .name = name.c_str(),
              .knobs = knobs.data(),
              .knob_count = knobs.size()} {}

  PluginOperator(const PluginOperator&) = delete;
  PluginOperator& operator=(const PluginOperator&) = delete;

  ~PluginOperator() override {
    if (plugin_.release != nullptr) plugin_.release(&call_);
  }

  // Not in the constructor, so that release follows a plan that fails.
  void plan() {
    invoke(plugin_.plan, "plan");
    needs_ = {std::min(call_.saved_bytes, kMaxBytes), std::min(call_.scratch_bytes, kMaxBytes)};
  }

  MemoryNeeds needs() const override { return needs_; }

  void prepare(const Workspace& workspace) override {
    call_.saved = workspace.saved;
    call_.scratch = workspace.scratch;
    invoke(plugin_.prepare, "prepare");
  }

  void forward() override { invoke(plugin_.forward, "forward"); }
  void backward() override { invoke(plugin_.backward, "backward"); }
  void collect() override {
    if (owns_results()) invoke(plugin_.collect, "collect");
  }
  void deliver() override {
    if (call_.writes_in_place == 0) invoke(plugin_.deliver, "deliver");
  }

  size_t own_bytes() const override { return std::min(call_.own_bytes, kMaxBytes); }
  bool owns_results() const override { return plugin_.collect != nullptr && call_.writes_in_place == 0; }
  std::string variant() const override { return text_of(call_.variant); }

 private:
  void invoke(attnbench_callback callback, const char* step) {
    if (callback == nullptr) return;
    call_.message[0] = '\0';
    const attnbench_status status = call_guarded(callback, step);
    if (status == ATTNBENCH_OK) return;
    const std::string message = text_of(call_.message);
    const auto message_or = [&](const std::string& fallback) { return message.empty() ? fallback : message; };
    if (status == ATTNBENCH_UNSUPPORTED) throw UnsupportedError(message_or("the plug-in declined the case"));
    if (status == ATTNBENCH_OOM) throw OutOfMemoryError(own_bytes(), message_or("out of memory"));
    throw std::runtime_error(message_or(std::string("the plug-in's ") + step + " failed"));
  }

  // A plug-in written in C++ may let anything escape.
  attnbench_status call_guarded(attnbench_callback callback, const char* step) {
    try {
      return callback(&call_);
    } catch (const std::exception&) {
      throw;
    } catch (...) {
      throw std::runtime_error(std::string("the plug-in's ") + step + " threw an exception");
    }
  }

  const attnbench_plugin& plugin_;
  AbiProblem<attnbench_problem> problem_;
  attnbench_call call_;
  MemoryNeeds needs_;
};

class PluginImplementation final : public Implementation {
 public:
  PluginImplementation(const attnbench_plugin& plugin, std::string name, const DeviceHandle& device,
                       std::vector<Knob> knobs)
      : Implementation(traits_of(plugin)),
        plugin_(plugin),
        name_(std::move(name)),
        device_(device),
        knobs_(std::move(knobs)) {
    for (const Knob& knob : knobs_) abi_knobs_.push_back({knob.name.c_str(), knob.value.c_str()});
  }

  void require_layer_support() const override {
    if (plugin_.collect == nullptr || plugin_.deliver != nullptr) return;
    throw UnsupportedError("the plug-in allocates its own results, and has no deliver callback for a layer");
  }

 private:
  std::unique_ptr<Operator> bind_supported(const Problem& problem) override {
    const bool on_cpu = device_.kind == ATTNBENCH_CPU;
    if ((plugin_.features & (on_cpu ? ATTNBENCH_FEATURE_CPU : ATTNBENCH_FEATURE_CUDA)) == 0) {
      throw UnsupportedError(fmt::format("it does not support {}", on_cpu ? "the CPU" : "CUDA devices"));
    }
    if (has_backward(problem) && plugin_.backward == nullptr) {
      throw UnsupportedError("the plug-in has no backward pass");
    }
    auto bound = std::make_unique<PluginOperator>(plugin_, name_, abi_knobs_, device_, problem);
    bound->plan();
    return bound;
  }

  attnbench_plugin plugin_;
  std::string name_;
  DeviceHandle device_;
  std::vector<Knob> knobs_;
  std::vector<attnbench_knob> abi_knobs_;  // they point into knobs_
};

}  // namespace

std::unique_ptr<Implementation> make_plugin_implementation(const attnbench_plugin& plugin, std::string name,
                                                           const DeviceHandle& device,
                                                           std::vector<Knob> knobs) {
  return std::make_unique<PluginImplementation>(plugin, std::move(name), device, std::move(knobs));
}

}  // namespace attnbench
