#pragma once

#include <cstddef>
#include <map>
#include <utility>
#include <vector>

namespace attnbench {

// Groups by key, keeping the keys in the order that they first appear, as reports list them.
template <class Key, class Value>
class OrderedMap {
 public:
  Value& operator[](const Key& key) {
    const auto [position, is_new] = positions_.try_emplace(key, entries_.size());
    if (is_new) entries_.emplace_back(key, Value{});
    return entries_[position->second].second;
  }

  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  std::map<Key, std::size_t> positions_;
  std::vector<std::pair<Key, Value>> entries_;
};

}  // namespace attnbench
