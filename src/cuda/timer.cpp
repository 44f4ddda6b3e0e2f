#include "cuda/timer.hpp"

#include <new>

namespace attnbench::cuda {
namespace {

// Far longer than any host takes to enqueue a sample. Work that waits for the device pays it once a case.
constexpr uint64_t kGateTimeoutNs = 500'000'000;

// Opens the gate however the scope ends.
class GateOpener {
 public:
  GateOpener(kernels::GateFlags& flags, uint32_t ticket) : flags_(flags), ticket_(ticket) {}
  GateOpener(const GateOpener&) = delete;
  GateOpener& operator=(const GateOpener&) = delete;
  ~GateOpener() { flags_.released = ticket_; }

 private:
  kernels::GateFlags& flags_;
  uint32_t ticket_;
};

}  // namespace

Timer::Timer(cudaStream_t stream) : stream_(stream) {
  void* host = nullptr;
  void* device = nullptr;
  check(cudaHostAlloc(&host, sizeof(kernels::GateFlags), cudaHostAllocMapped), "allocating the gate");
  flags_.reset(new (host) kernels::GateFlags{});
  check(cudaHostGetDevicePointer(&device, host, 0), "mapping the gate");
  device_flags_ = static_cast<kernels::GateFlags*>(device);
}

Timing Timer::time(const TimedWork& work) {
  ++ticket_;
  enqueue(work);
  synchronize_gpu();
  float ms = 0;
  check(cudaEventElapsedTime(&ms, start_.get(), stop_.get()), "reading the timer");
  return {.ms = ms, .gate_timed_out = flags_->timed_out == ticket_};
}

void Timer::enqueue(const TimedWork& work) {
  const GateOpener opener(*flags_, ticket_);
  if (work.gated)
    check(kernels::hold_stream(device_flags_, ticket_, kGateTimeoutNs, stream_), "closing the gate");
  if (work.before) work.before();
  check(cudaEventRecord(start_.get(), stream_), "starting the timer");
  if (work.work) work.work();
  check(cudaEventRecord(stop_.get(), stream_), "stopping the timer");
  if (work.after) work.after();
}

}  // namespace attnbench::cuda
