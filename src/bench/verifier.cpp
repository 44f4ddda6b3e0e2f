#include "bench/verifier.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace attnbench {
namespace {

std::string_view describe(CheckedLaunch kind) {
  if (kind == CheckedLaunch::kRepeated) return ", in a repeated launch";
  return kind == CheckedLaunch::kGuarded ? " that arrive with the launch, after timing" : "";
}

void launch_in_range(Device& device, Measurement& measurement) {
  device.push_range(measurement.row().impl);
  try {
    measurement.launch();
  } catch (...) {
    device.pop_range();
    throw;
  }
  device.pop_range();
}

}  // namespace

void Verifier::verify(const Group& group, InputSet& inputs, CheckedLaunch kind) {
  for (Measurement* measurement : still_running(group)) {
    load(inputs);
    measurement->attempt([&] {
      if (kind == CheckedLaunch::kFirst)
        measurement->bound().prepare(workspace_.share(measurement->bound().needs()));
      try {
        launch_and_judge(*measurement, inputs, kind);
      } catch (const WrongResult& wrong) {
        throw WrongResult(fmt::format("{} (on {} inputs{})", wrong.what(), inputs.name(), describe(kind)));
      }
    });
    // One that failed may have damaged the inputs.
    if (!measurement->running()) loaded_ = nullptr;
  }
}

void Verifier::load(InputSet& inputs) {
  if (loaded_ == &inputs) return;
  if (!tensors_.overwritten_pattern().empty()) tensors_.fill_patterns();
  inputs.load();
  loaded_ = &inputs;
}

void Verifier::launch_and_judge(Measurement& measurement, const InputSet& inputs, CheckedLaunch kind) {
  Device& device = session_.device;
  for (const Tensor& output : tensors_.outputs()) output.buffer.poison();
  workspace_.saved().poison();
  workspace_.scratch().poison();
  if (kind == CheckedLaunch::kGuarded) {
    for (const Tensor& input : tensors_.inputs()) input.buffer.poison();
  }
  device.synchronize();

  const Timing timing = device.time(work_for(measurement, inputs, kind));
  const std::vector<uint64_t> at_stop = tensors_.read_digests(tensors_.outputs());
  device.synchronize();
  if (at_stop != tensors_.digests(tensors_.outputs())) {
    throw WrongResult("the results changed after the stop event: some work runs on another stream");
  }
  if (!workspace_.saved().guards_intact() || !workspace_.scratch().guards_intact()) {
    throw WrongResult("memory next to its saved state or scratch was overwritten");
  }
  if (const std::string_view name = tensors_.overwritten_pattern(); !name.empty()) {
    throw WrongResult(fmt::format("the input {} was overwritten", name));
  }

  const bool values_known = !(has_dropout(tensors_.problem()) && measurement.draws_own_dropout());
  Timed& timed = measurement.timed();
  timed.rel_error = std::max(timed.rel_error, inputs.judge(measurement));
  if (kind == CheckedLaunch::kFirst && values_known) timed.unquantised_error = inputs.unquantised_error();
  if (kind == CheckedLaunch::kRepeated && values_known) require_same_bits(measurement, at_stop);
  last_digests_[&measurement] = at_stop;
  // It stands as the row's only sample where no rounds follow.
  if (timed.samples_ms.empty()) timed.samples_ms = {to_sample_ms(timing.ms)};
}

TimedWork Verifier::work_for(Measurement& measurement, const InputSet& inputs, CheckedLaunch kind) const {
  TimedWork work = {.before = [&] { measurement.stage(); },
                    .work = [&] { launch_in_range(session_.device, measurement); },
                    .after =
                        [&] {
                          measurement.bound().collect();
                          tensors_.enqueue_digests(tensors_.outputs());
                        }};
  if (kind == CheckedLaunch::kGuarded) {
    work.held = measurement.timed().gated;
    work.before = [&] {
      inputs.redraw();
      measurement.stage();
    };
  } else if (kind == CheckedLaunch::kRepeated && has_backward(tensors_.problem())) {
    work.before = [&] {
      measurement.bound().forward();
      poison_scratch();
      if (tensors_.problem().pass != Pass::kBwd) return;
      measurement.bound().backward();
      poison_scratch();
    };
    work.work = [&] { measurement.bound().backward(); };
  }
  return work;
}

// Leaves the guards as they are, to be judged.
void Verifier::poison_scratch() const {
  const GuardedBuffer& scratch = workspace_.scratch();
  if (scratch.bytes() > 0) session_.device.fill_bytes(scratch.data(), kPoison, scratch.bytes());
}

void Verifier::require_same_bits(Measurement& measurement, const std::vector<uint64_t>& digests) const {
  const std::vector<uint64_t>& first = last_digests_.at(&measurement);
  size_t bound = measurement.traits().repeatable_output ? 1 : 0;
  if (tensors_.problem().deterministic) bound = digests.size();
  for (size_t i = 0; i < bound; ++i) {
    if (digests[i] != first[i]) {
      throw WrongResult(fmt::format("{}: the same inputs gave different bits", tensors_.outputs()[i].name));
    }
  }
}

}  // namespace attnbench
