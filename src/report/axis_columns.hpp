// How a table names its cases: the axes that vary are columns, and the others go in its heading.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "report/document.hpp"
#include "spec/axes.hpp"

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

// One table for each dtype, mask and pass: its title, such as "f16, causal, fwd", and its cases' positions.
OrderedMap<std::string, std::vector<std::size_t>> split_into_tables(std::span<const PlannedCase> cases);

class AxisColumns {
 public:
  // Needs at least one case. `seq` is always a column.
  explicit AxisColumns(std::span<const PlannedCase> cases);

  [[nodiscard]] std::vector<Column> columns() const;
  [[nodiscard]] Cells cells(const PlannedCase& planned) const;

  // The columns as a phrase: "seq 128, head_dim 64".
  [[nodiscard]] std::string label(const PlannedCase& planned) const;

  // The axes that are not columns, as a phrase. The second form leaves out those in a table's title.
  [[nodiscard]] const std::string& constants() const { return constants_; }
  [[nodiscard]] const std::string& constants_outside_title() const { return constants_outside_title_; }

 private:
  void add_constant(const std::string& phrase, bool in_title);

  bool has_models_ = false;
  bool has_size_names_ = false;
  std::vector<const Axis*> varying_;
  std::string constants_;
  std::string constants_outside_title_;
};

// The first fields of a CSV record: the size's name, the models' layers if there are any, and the axes that a
// result file of these cases names.
class CaseFields {
 public:
  explicit CaseFields(std::span<const PlannedCase> cases);

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] std::vector<std::string> of(const PlannedCase& planned) const;
  [[nodiscard]] bool has_models() const { return has_models_; }

 private:
  bool has_models_;
  std::vector<const Axis*> axes_;
};

// "head_dim 64", or "sinks" for a switch that is on.
std::string axis_phrase(const Axis& axis, const Case& problem);

// The models and the named size that a case stands for, if any.
std::string origin_name(const CaseOrigin& origin);

// Adds an item to a list in prose.
void extend_phrase(std::string& phrase, const std::string& item);

}  // namespace attnbench
