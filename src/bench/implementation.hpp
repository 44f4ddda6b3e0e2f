// One way to compute attention on a device.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "problem/features.hpp"

namespace attnbench {

// The runner tells these two apart. Any other exception from an implementation is a `crashed` row.

// An implementation declines a problem.
class UnsupportedError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An allocation failed and left the device usable.
class OutOfMemoryError : public std::runtime_error {
 public:
  explicit OutOfMemoryError(size_t needed_bytes, const std::string& message = "out of memory")
      : std::runtime_error(message), needed_bytes_(needed_bytes) {}

  size_t needed_bytes() const { return needed_bytes_; }

 private:
  size_t needed_bytes_;
};

struct MemoryNeeds {
  size_t saved_bytes = 0;    // keeps its contents from forward() to backward()
  size_t scratch_bytes = 0;  // holds nothing between calls: other implementations use it too
};

// Device memory of the sizes asked for, 256-byte aligned and not cleared.
struct Workspace {
  void* saved = nullptr;
  void* scratch = nullptr;
};

// A part of a pass that `--breakdown` times on its own.
struct Stage {
  std::string name;
  std::function<void()> launch;
};

inline void launch_all(const std::vector<Stage>& stages) {
  for (const Stage& stage : stages) stage.launch();
}

inline std::vector<Stage> stages_of_pass(Pass pass, std::vector<Stage> forward,
                                         const std::vector<Stage>& backward) {
  if (pass == Pass::kBwd) return backward;
  forward.insert(forward.end(), backward.begin(), backward.end());
  return forward;
}

// An implementation bound to one problem. Destroying it releases what it holds.
// Any method may throw UnsupportedError or OutOfMemoryError.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual MemoryNeeds needs() const = 0;
  // Called once, untimed. The tensors and the workspace keep their addresses for the life of the operator.
  virtual void prepare(const Workspace& workspace) = 0;

  // These only enqueue. backward() may follow one forward() many times, so it preserves `saved` and O.
  virtual void forward() = 0;
  virtual void backward() = 0;

  // For kernels that allocate their own results: enqueues copies of them into the problem's tensors.
  virtual void collect() {}
  // As collect(), for the latest call's results only, and keeping them. A layer calls it under the timer.
  virtual void deliver() {}
  // The peak of the device memory that it allocates itself, results included.
  virtual size_t own_bytes() const { return 0; }
  // True if results arrive through collect(), so that own_bytes() already counts them.
  virtual bool owns_results() const { return false; }

  virtual std::string variant() const { return {}; }
  // The timed pass as stages that run in order; empty if it is one piece.
  virtual std::vector<Stage> stages() { return {}; }
};

// What the runner must know about an implementation.
struct Traits {
  Features features = 0;  // it is never called for a problem that requires another
  // It stores the scores and probabilities in the case's dtype, where f16 goes subnormal on very long rows.
  bool materialised = false;
  bool own_dropout = false;        // it draws its mask its own way, which the reference cannot know
  bool repeatable_output = false;  // O has the same bits in every call, whether or not the case asks
  bool scalar_scales = false;      // it takes one scale for a whole tensor in e4m3
};

class Implementation {
 public:
  explicit Implementation(const Traits& traits) : traits_(traits) {}
  virtual ~Implementation() = default;

  // Throws UnsupportedError with the reason. `problem` has its tensors. It and this outlive the result.
  std::unique_ptr<Operator> bind(const Problem& problem) {
    if (const std::string_view missing = missing_feature(problem, traits_.features); !missing.empty()) {
      throw UnsupportedError("it does not support " + std::string(missing));
    }
    if (has_backward(problem) && is_for_inference(problem))
      throw UnsupportedError("pages, MLA and e4m3 have no backward pass");
    return bind_supported(problem);
  }

  // Throws UnsupportedError if it cannot work inside a layer.
  virtual void require_layer_support() const {}

  const Traits& traits() const { return traits_; }
  bool materialised() const { return traits_.materialised; }

 private:
  virtual std::unique_ptr<Operator> bind_supported(const Problem& problem) = 0;

  Traits traits_;
};

}  // namespace attnbench
