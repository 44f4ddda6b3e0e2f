#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace attnbench {

// YAML or JSON as a tree that remembers lines and keeps repeated keys. An alias shares its anchor's node.
struct Node {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  int line = 1;
  std::string text = {};
  std::vector<std::shared_ptr<const Node>> children = {};  // of a map: key, value, key, value...
};

// Throws InputError, starting "<file>:<line>:", for bad syntax and for runaway nesting or aliases.
// An empty document is a null node.
std::shared_ptr<const Node> parse_document(std::string_view text, const std::string& file);

}  // namespace attnbench
