// What a sweep, a result file and a report know of models: their names, their axes and their share of a GPU.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "spec/case.hpp"
#include "spec/requests.hpp"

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

struct RequestForms {
  std::vector<RequestRun> prefills;
  std::vector<RequestRun> decodes;  // a few queries against a cache, in the forward pass
};

// Sorts the sequences of a case that is not yet resolved.
RequestForms forms_of(const Case& c);

// Gives the case one GPU's heads, repeating KV heads if there are too few. False if they do not divide.
bool split_heads(Case& c, std::int64_t tp);

// The keys of a resolved case that a cache has to keep, over all its sequences.
std::int64_t cached_tokens(const Case& c);

// "llama3-70b tp8"
std::string model_title(const ModelLayers& layers);

// The layers that a case stands for: "gemma2-27b sliding x23". Empty if it is of no model.
std::string layers_label(const CaseOrigin& origin);

}  // namespace attnbench
