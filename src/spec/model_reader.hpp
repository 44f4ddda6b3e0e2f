// From a built-in name or a config.json to a model's kinds of layer.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spec/filter.hpp"
#include "spec/label.hpp"

namespace attnbench {

// The layers of a model that compute the same attention.
struct LayerKind {
  std::string name;  // "full", "sliding", "chunked", "encoder", "decoder" or "cross"
  AxisValues axes;   // one value each. An axis that is at its default, or follows its leader, is absent
  // Under MLA, the numbers that a token keeps in the cache for all heads together, and how many of them are
  // V.
  std::int64_t latent_dim = 0;
  std::int64_t latent_rank = 0;
  std::int64_t layers = 0;
  std::int64_t caching_layers = 0;  // those with a KV cache of their own
};

struct Model {
  std::string name;
  std::vector<LayerKind> kinds{};      // at least one, in the order of their first layers
  std::vector<std::string> notices{};  // what was assumed or left out

  std::int64_t layers() const;
};

// Takes a value of the `model` axis. Throws InputError, which names the file.
Model read_model(Label request);

std::vector<std::string> builtin_model_names();

// "32:16 heads of 128; 23 sliding and 23 full layers"
std::string summary_of(const Model& model);

}  // namespace attnbench
