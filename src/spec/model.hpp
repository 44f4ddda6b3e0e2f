// What a sweep, a result file and a report know of models: their names and their axes.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "spec/case.hpp"

namespace attnbench {

// A value of the `model` axis, taken apart.
struct ModelRequest {
  std::string source;  // an absolute path, or a name in lower case
  std::string tower;   // such as "vision", or empty for the model's main one

  explicit ModelRequest(Label label);

  bool is_file() const { return source.starts_with('/'); }
  // What tables call it: a config.json has the name of its folder.
  std::string name() const;
};

// Finds the config that a folder holds, but reads nothing. A path is relative to `folder`.
Label parse_model_request(std::string_view text, std::string_view folder);

// Whether a model decides this axis, unless the spec gives it.
bool is_model_axis(std::string_view axis);

// "llama3-70b tp8"
std::string model_title(const ModelLayers& layers);

// The layers that a case stands for: "gemma2-27b sliding x23". Empty if it is of no model.
std::string layers_label(const CaseOrigin& origin);

}  // namespace attnbench
