#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "spec/document.hpp"

namespace attnbench {

// Builds a Node tree from a parser's events, and stops the parser once the tree outgrows any real spec.
// Anchors are numbered from 1; 0 is none.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string file) : file_(std::move(file)) {}

  void leaf(Node node, std::size_t anchor = 0);
  void open(Node::Kind kind, int line, std::size_t anchor = 0);
  void close();
  void alias(int line, std::size_t anchor);

  std::shared_ptr<const Node> root() const { return root_; }
  [[noreturn]] void fail(int line, std::string_view message) const;

 private:
  struct Open {
    Node node;
    std::size_t anchor;
    std::size_t bytes_before;
  };
  struct Anchored {
    std::shared_ptr<const Node> node;
    std::size_t bytes;
  };

  void grow(int line, std::size_t bytes);
  void finish(Open done);
  void attach(const std::shared_ptr<const Node>& node);

  std::string file_;
  std::vector<Open> open_;
  std::map<std::size_t, Anchored> anchors_;
  std::size_t bytes_ = 0;  // of the document with its aliases written out
  std::shared_ptr<const Node> root_ = std::make_shared<Node>();
};

}  // namespace attnbench
