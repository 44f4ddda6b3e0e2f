#include "report/axis_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "results/precision.hpp"
#include "spec/model.hpp"

namespace attnbench {
namespace {

// A title has its own words for these, and gives any other axis as its name and value.
constexpr auto kWordedAxes = std::to_array<std::string_view>(
    {"scope", "dtype", "causal", "causal_align", "window", "chunk", "pass", "kv_dtype"});

bool has_no_effect(const Axis& axis, const Case& problem) {
  if (axis.name == "deterministic") return !has_backward(problem);
  return axis.is_quiet && axis.is_implied(problem);
}

std::string table_title(const Case& problem) {
  std::string mask = problem.causal ? "causal" : "";
  if (problem.window > 0) extend_phrase(mask, fmt::format("window {}", problem.window));
  if (problem.chunk > 0) extend_phrase(mask, fmt::format("chunk {}", problem.chunk));
  if (problem.causal_align != Case{}.causal_align)
    extend_phrase(mask, std::string(to_string(problem.causal_align)));
  if (problem.block_mask != Label::kNone) extend_phrase(mask, "block-sparse");
  if (problem.mask != Label::kNone) extend_phrase(mask, "custom mask");
  if (mask.empty()) mask = "no mask";
  if (is_packed(problem)) extend_phrase(mask, "packed");
  for (const Axis& axis : case_axes()) {
    if (axis.is_title && !axis.is_implied(problem) && std::ranges::count(kWordedAxes, axis.name) == 0)
      extend_phrase(mask, axis_phrase(axis, problem));
  }
  return fmt::format("{}{}, {}, {}", problem.scope == Scope::kLayer ? "layer, " : "", dtype_words(problem),
                     mask, to_string(problem.pass));
}

}  // namespace

std::string axis_phrase(const Axis& axis, const Case& problem) {
  if (axis.get(problem) == AxisValue(true)) return std::string(axis.name);
  return fmt::format("{} {}", axis.name, axis.text_of(problem));
}

std::string origin_name(const CaseOrigin& origin) {
  std::string name = layers_label(origin);
  extend_phrase(name, origin.size);
  return name;
}

void extend_phrase(std::string& phrase, const std::string& item) {
  if (!phrase.empty() && !item.empty()) phrase += ", ";
  phrase += item;
}

OrderedMap<std::string, std::vector<std::size_t>> split_into_tables(std::span<const PlannedCase> cases) {
  OrderedMap<std::string, std::vector<std::size_t>> tables;
  for (std::size_t i = 0; i < cases.size(); ++i) tables[table_title(cases[i].problem)].push_back(i);
  return tables;
}

AxisColumns::AxisColumns(std::span<const PlannedCase> cases) {
  const auto always = [&](auto holds) { return std::ranges::all_of(cases, holds); };
  const PlannedCase& first = cases.front();
  has_models_ = !always([](const PlannedCase& c) { return c.origin.models.empty(); });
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
    if (!axis.follows.empty() && always([&](const PlannedCase& c) { return axis.is_implied(c.problem); })) {
      if (!axis.is_quiet) add_constant(fmt::format("{} = {}", axis.name, axis.follows), false);
    } else if (axis.name == "seq" || !always([&](const PlannedCase& c) {
                 return axis.get(c.problem) == axis.get(first.problem);
               })) {
      varying_.push_back(&axis);
    } else if (!always([&](const PlannedCase& c) { return has_no_effect(axis, c.problem); })) {
      add_constant(axis_phrase(axis, first.problem), axis.is_title);
    }
  }
}

void AxisColumns::add_constant(const std::string& phrase, bool in_title) {
  extend_phrase(constants_, phrase);
  if (!in_title) extend_phrase(constants_outside_title_, phrase);
}

std::vector<Column> AxisColumns::columns() const {
  std::vector<Column> columns;
  if (has_models_) columns.push_back({"model", Align::kLeft});
  if (has_size_names_) columns.push_back({"size", Align::kLeft});
  for (const Axis* axis : varying_) columns.push_back({std::string(axis->name)});
  return columns;
}

Cells AxisColumns::cells(const PlannedCase& planned) const {
  Cells cells;
  if (has_models_) cells.push_back({layers_label(planned.origin)});
  if (has_size_names_) cells.push_back({planned.origin.size});
  for (const Axis* axis : varying_) cells.push_back({axis->text_of(planned.problem)});
  return cells;
}

std::string AxisColumns::label(const PlannedCase& planned) const {
  std::string phrase = origin_name(planned.origin);
  for (const Axis* axis : varying_) extend_phrase(phrase, axis_phrase(*axis, planned.problem));
  return phrase;
}

CaseFields::CaseFields(std::span<const PlannedCase> cases)
    : has_models_(std::ranges::any_of(cases, [](const PlannedCase& c) { return !c.origin.models.empty(); })) {
  for (const Axis& axis : case_axes()) {
    const auto stores = [&](const PlannedCase& c) { return axis.is_stored(c.problem); };
    if (axis.is_always_stored || std::ranges::any_of(cases, stores)) axes_.push_back(&axis);
  }
}

std::vector<std::string> CaseFields::names() const {
  std::vector<std::string> names = {"size"};
  if (has_models_) names.emplace_back("model");
  for (const Axis* axis : axes_) names.emplace_back(axis->name);
  return names;
}

std::vector<std::string> CaseFields::of(const PlannedCase& planned) const {
  std::vector<std::string> fields = {planned.origin.size};
  if (has_models_) fields.push_back(layers_label(planned.origin));
  for (const Axis* axis : axes_) fields.push_back(axis->text_of(planned.problem));
  return fields;
}

}  // namespace attnbench
