#include "report/axis_columns.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace attnbench {
namespace {

// The axis that this one equals unless it is given, if any.
const Axis* leader_of(const Axis& axis) {
  if (axis.name == "kv_heads") return &axis_named("heads");
  return axis.name == "seq_kv" ? &axis_named("seq") : nullptr;
}

bool has_no_effect(const Axis& axis, const Case& spec) {
  if (axis.name == "deterministic") return !has_backward(spec);
  return axis.is_quiet && axis.get(spec) == axis.get(Case{});
}

std::string table_title(const Case& spec) {
  std::string mask = spec.causal ? "causal" : "";
  if (spec.window > 0) extend_phrase(mask, fmt::format("window {}", spec.window));
  if (spec.causal_align != Case{}.causal_align)
    extend_phrase(mask, std::string(to_string(spec.causal_align)));
  if (spec.block_mask != Label::kNone) extend_phrase(mask, "block-sparse");
  if (spec.mask != Label::kNone) extend_phrase(mask, "custom mask");
  if (mask.empty()) mask = "no mask";
  if (spec.lengths != Label::kNone) extend_phrase(mask, "packed");
  if (spec.dropout > 0) extend_phrase(mask, fmt::format("dropout {}", spec.dropout));
  return fmt::format("{}{}, {}, {}", spec.scope == Scope::kLayer ? "layer, " : "", to_string(spec.dtype),
                     mask, to_string(spec.pass));
}

}  // namespace

void extend_phrase(std::string& phrase, const std::string& item) {
  if (!phrase.empty() && !item.empty()) phrase += ", ";
  phrase += item;
}

bool is_in_table_title(const Axis& axis) {
  return axis.name == "dtype" || axis.name == "causal" || axis.name == "causal_align" ||
         axis.name == "window" || axis.name == "pass" || axis.name == "dropout" || axis.name == "scope";
}

OrderedMap<std::string, std::vector<std::size_t>> split_into_tables(std::span<const PlannedCase> cases) {
  OrderedMap<std::string, std::vector<std::size_t>> tables;
  for (std::size_t i = 0; i < cases.size(); ++i) tables[table_title(cases[i].spec)].push_back(i);
  return tables;
}

AxisColumns::AxisColumns(std::span<const PlannedCase> cases) {
  const auto always = [&](auto holds) { return std::ranges::all_of(cases, holds); };
  const PlannedCase& first = cases.front();
  has_size_names_ = !always([](const PlannedCase& c) { return c.origin.size.empty(); });
  if (first.origin.tokens > 0 &&
      always([&](const PlannedCase& c) { return c.origin.tokens == first.origin.tokens; })) {
    add_constant(fmt::format("tokens {}", first.origin.tokens), false);
  }
  if (first.origin.hidden > 0 &&
      always([&](const PlannedCase& c) { return c.origin.hidden == first.origin.hidden; })) {
    add_constant(fmt::format("hidden {}", first.origin.hidden), false);
  }
  for (const Axis& axis : case_axes()) {
    const Axis* leader = leader_of(axis);
    if (leader != nullptr &&
        always([&](const PlannedCase& c) { return axis.get(c.spec) == leader->get(c.spec); })) {
      add_constant(fmt::format("{} = {}", axis.name, leader->name), false);
    } else if (axis.name == "seq" ||
               !always([&](const PlannedCase& c) { return axis.get(c.spec) == axis.get(first.spec); })) {
      varying_.push_back(&axis);
    } else if (!always([&](const PlannedCase& c) { return has_no_effect(axis, c.spec); })) {
      add_constant(fmt::format("{} {}", axis.name, axis.text_of(first.spec)), is_in_table_title(axis));
    }
  }
}

void AxisColumns::add_constant(const std::string& phrase, bool in_title) {
  extend_phrase(constants_, phrase);
  if (!in_title) extend_phrase(constants_outside_title_, phrase);
}

std::vector<Column> AxisColumns::columns() const {
  std::vector<Column> columns;
  if (has_size_names_) columns.push_back({"size", Align::kLeft});
  for (const Axis* axis : varying_) columns.push_back({std::string(axis->name)});
  return columns;
}

Cells AxisColumns::cells(const PlannedCase& planned) const {
  Cells cells;
  if (has_size_names_) cells.push_back({planned.origin.size});
  for (const Axis* axis : varying_) cells.push_back({axis->text_of(planned.spec)});
  return cells;
}

std::string AxisColumns::label(const PlannedCase& planned) const {
  std::string phrase = planned.origin.size;
  for (const Axis* axis : varying_)
    extend_phrase(phrase, fmt::format("{} {}", axis->name, axis->text_of(planned.spec)));
  return phrase;
}

std::vector<std::string> case_field_names() {
  std::vector<std::string> names = {"size"};
  for (const Axis& axis : case_axes()) names.emplace_back(axis.name);
  return names;
}

std::vector<std::string> case_fields(const PlannedCase& planned) {
  std::vector<std::string> fields = {planned.origin.size};
  for (const Axis& axis : case_axes()) fields.push_back(axis.text_of(planned.spec));
  return fields;
}

}  // namespace attnbench
