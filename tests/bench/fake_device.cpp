#include "bench/fake_device.hpp"

#include <limits>
#include <utility>

#include "bench/buffer.hpp"
#include "cpu/implementations.hpp"

namespace attnbench::test {

void FakeDevice::launch(const std::string& name, double ms, const std::function<void()>& kernel) {
  launched_.push_back(name);
  if (std::exchange(cached_, name) != name) ms *= 2;
  now_ms_ += ms;
  record({.name = name, .launch = KernelLaunch{.grid = {1, 1, 1}, .threads = 128, .registers = 128}}, ms);
  enqueue(kernel);
}

void FakeDevice::record(Activity activity, double ms) {
  if (!traced_) return;
  activity.start_ns = (traced_->empty() ? 0 : traced_->back().end_ns) + kGapNs;
  activity.end_ns = activity.start_ns + static_cast<uint64_t>(ms * 1e6);
  traced_->push_back(std::move(activity));
}

class FakeDevice::FakeTracer final : public Tracer {
 public:
  explicit FakeTracer(FakeDevice& device) : device_(device) { device_.traced_.emplace(); }
  ~FakeTracer() override { device_.traced_.reset(); }

  SmLimits sm_limits() const override { return kSm; }
  void mark() override { device_.record({.is_mark = true}, 0.001); }
  Activities take() override { return std::exchange(*device_.traced_, {}); }

 private:
  FakeDevice& device_;
};

std::unique_ptr<Tracer> FakeDevice::start_tracing() {
  return has_tracer ? std::make_unique<FakeTracer>(*this) : CpuDevice::start_tracing();
}

void FakeDevice::enqueue(const std::function<void()>& kernel) {
  if (holding_) {
    held_.push_back(kernel);
  } else {
    kernel();
  }
}

void FakeDevice::release_hold() {
  holding_ = false;
  for (const auto& kernel : std::exchange(held_, {})) kernel();
}

std::unique_ptr<Implementation> FakeDevice::implementation(const std::string& name) {
  return make_scripted(*this, {.name = name, .materialised = name == "naive", .features = kLibraryFeatures});
}

void* FakeDevice::allocate(size_t bytes) {
  if (bytes > memory().free_bytes) throw OutOfMemoryError(bytes);
  void* data = CpuDevice::allocate(bytes);
  allocations[data] = bytes;
  return data;
}

void FakeDevice::deallocate(void* data) noexcept {
  allocations.erase(data);
  CpuDevice::deallocate(data);
}

MemoryState FakeDevice::memory() {
  size_t free_bytes = total_bytes - other_processes_bytes;
  for (const auto& [data, bytes] : allocations) free_bytes -= bytes;
  return {total_bytes, free_bytes, other_processes_bytes};
}

void FakeDevice::synchronize() {
  if (holding_) ++hold_timeouts;
  release_hold();
  for (const auto& kernel : std::exchange(late_, {})) kernel();
  if (faulted) throw std::runtime_error("an illegal memory access was encountered");
}

Timing FakeDevice::time(const TimedWork& work) {
  const int earlier_timeouts = hold_timeouts;
  TimedCall call = {.held = work.held, .traced = traced_.has_value()};
  holding_ = work.held;
  launched_.clear();
  double ms = 0;
  try {
    if (work.before) work.before();
    call.before = std::exchange(launched_, {});
    ms = now_ms_;
    work.work();
    ms = now_ms_ - ms;
    call.work = std::exchange(launched_, {});
    if (work.after) work.after();
  } catch (...) {
    release_hold();
    throw;
  }
  calls.push_back(call);
  release_hold();
  synchronize();
  return {.ms = ms, .hold_timed_out = hold_timeouts > earlier_timeouts};
}

void FakeDevice::fill_bytes(void* data, uint8_t value, size_t bytes) {
  if (value == 0) launched_.emplace_back("flush");
  if (value == 0 && bytes >= 2 * kCacheBytes) cached_.clear();
  enqueue([=, this] { CpuDevice::fill_bytes(data, value, bytes); });
}

void FakeDevice::fill_normal(const TensorView& view, uint64_t seed, float mean, float deviation) {
  enqueue([=, this] { CpuDevice::fill_normal(view, seed, mean, deviation); });
}

void FakeDevice::fill_channels(const TensorView& view, int64_t first_channel, const TensorView& source,
                               const int32_t* head_map) {
  enqueue([=, this] { CpuDevice::fill_channels(view, first_channel, source, head_map); });
}

void FakeDevice::poison_tails(const TensorView& view, const int32_t* used) {
  enqueue([=, this] { CpuDevice::poison_tails(view, used); });
}

void FakeDevice::checksum(const void* data, size_t bytes, uint64_t* digest) {
  launched_.emplace_back("read");
  enqueue([=, this] { CpuDevice::checksum(data, bytes, digest); });
}

QueryReference FakeDevice::reference_query_rows(const Problem& problem, std::span<const RowId> rows,
                                                const Rounding& rounding) {
  ++references;
  QueryReference reference = CpuDevice::reference_query_rows(problem, rows, rounding);
  if (nan_in_reference) reference.o.back() = std::numeric_limits<double>::quiet_NaN();
  return reference;
}

namespace {

class ScriptedOperator final : public Operator {
 public:
  ScriptedOperator(FakeDevice& device, const Script& script, const Problem& problem)
      : device_(device),
        script_(script),
        problem_(problem),
        attention_((script.materialised ? cpu::make_materialised() : cpu::make_tiled())->bind(problem)) {}

  MemoryNeeds needs() const override {
    return {attention_->needs().saved_bytes, attention_->needs().scratch_bytes + script_.scratch_bytes};
  }

  void prepare(const Workspace& workspace) override {
    own_.emplace(device_, script_.own_bytes);
    attention_->prepare(workspace);
  }

  void forward() override {
    const auto compute = [this] { attention_->forward(); };
    const auto launch = [this, compute] { device_.launch(script_.name, script_.ms, compute); };
    if (script_.forward) {
      script_.forward({calls_++, problem_, launch, compute});
    } else {
      launch();
    }
  }

  void backward() override {
    device_.launch(script_.name + "'", 3 * script_.ms, [this] { attention_->backward(); });
  }

  size_t own_bytes() const override { return own_ ? own_->bytes() : 0; }

  std::vector<Stage> stages() override {
    const auto stage = [this](const std::string& name, double ms) {
      return Stage{name, [this, name, ms] { device_.launch(name, ms, [] {}); }};
    };
    return {stage("first", script_.ms / 4), stage("second", script_.ms)};
  }

 private:
  FakeDevice& device_;
  const Script& script_;
  const Problem& problem_;
  std::unique_ptr<Operator> attention_;
  std::optional<Buffer> own_;
  int calls_ = 0;
};

class Scripted final : public Implementation {
 public:
  Scripted(FakeDevice& device, Script script)
      : Implementation({.features = script.features,
                        .repeatable_output = script.repeatable_output,
                        .scalar_scales = script.scalar_scales}),
        device_(device),
        script_(std::move(script)) {}

  std::unique_ptr<Operator> bind_supported(const Problem& problem) override {
    return std::make_unique<ScriptedOperator>(device_, script_, problem);
  }

 private:
  FakeDevice& device_;
  Script script_;
};

}  // namespace

std::unique_ptr<Implementation> make_scripted(FakeDevice& device, Script script) {
  return std::make_unique<Scripted>(device, std::move(script));
}

}  // namespace attnbench::test
