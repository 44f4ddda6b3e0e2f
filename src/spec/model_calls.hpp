// From a model and a batch to the attention calls that one pass through the model makes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "spec/case.hpp"
#include "spec/model_reader.hpp"

namespace attnbench {

// One GPU's share of a model.
struct ModelShare {
  const Model* model = nullptr;  // null for a size without one
  std::int64_t tp = 1;

  auto operator<=>(const ModelShare&) const = default;
};

// What every layer of one kind calls. The case is not yet resolved.
struct LayerCall {
  const LayerKind* kind;
  PlannedCase planned;
};

struct ModelCalls {
  std::vector<LayerCall> calls{};  // none if tp does not divide the heads
  std::int64_t per_layer = 1;
  std::vector<std::string> notices{};
};

// Whether the spec gives an axis, which the model then leaves alone.
using GivesAxis = std::function<bool(std::string_view)>;

ModelCalls calls_of(const ModelShare& share, const PlannedCase& batch, const GivesAxis& gives);

// What all the layers of this kind keep for a resolved case.
double kv_cache_bytes(const LayerKind& kind, const Case& c);

}  // namespace attnbench
