#include "report/series.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace attnbench {
namespace {

PlannedCase without_seq(PlannedCase planned) {
  planned.problem.seq = 0;
  if (planned.origin.tokens > 0) planned.problem.batch = 0;
  return planned;
}

std::vector<PlannedCase> shared_parts(const Table& table, bool along_keys) {
  std::set<CaseKey> cross_attention;
  for (const CaseView& c : table.cases) {
    if (c.planned.problem.seq != c.planned.problem.seq_kv)
      cross_attention.insert(key_of(without_seq(c.planned)));
  }
  std::vector<PlannedCase> parts;
  for (const CaseView& c : table.cases) {
    PlannedCase& part = parts.emplace_back(along_keys ? c.planned : without_seq(c.planned));
    if (along_keys) part.origin.tokens = 0;
    // A case of equal lengths belongs to the sweep that holds seq_kv there, if there is one.
    if (along_keys || !cross_attention.contains(key_of(part))) part.problem.seq_kv = 0;
    // A mask's hash changes with the length, and its density does not.
    part.problem.block_mask = gist_of(part.problem.block_mask);
    part.problem.mask = gist_of(part.problem.mask);
  }
  return parts;
}

// One thing that a label may say of a case.
struct Trait {
  std::string phrase;
  bool is_implied = false;  // it goes without saying, if it holds for all
};

std::vector<Trait> traits_of(const PlannedCase& planned) {
  const std::int64_t tokens = planned.origin.tokens;
  std::vector<Trait> traits = {
      {tokens > 0 && planned.problem.batch == 0 ? fmt::format("tokens {}", tokens) : ""}};
  for (const Axis& axis : case_axes()) {
    if (axis.is_title) continue;
    const bool follows = !axis.follows.empty();
    const bool is_zero = axis.is_shape && axis.get(planned.problem) == AxisValue(0);
    const bool is_total = has_requests(planned.problem) && axis.name.starts_with("seq");
    traits.push_back({is_zero || is_total ? "" : axis_phrase(axis, planned.problem),
                      (follows || !axis.is_shape) && axis.is_implied(planned.problem)});
  }
  return traits;
}

// How one trait behaves over some cases.
struct TraitSpread {
  std::set<std::string> phrases;
  bool is_always_implied = true;

  void add(const Trait& trait) {
    if (phrases.size() < 2) phrases.insert(trait.phrase);
    is_always_implied = is_always_implied && trait.is_implied;
  }
  [[nodiscard]] bool differs() const { return phrases.size() > 1 && !is_always_implied; }
};

}  // namespace

TableSeries split_into_series(const Table& table) {
  const auto varies = [&](std::int64_t Case::*axis) {
    return std::ranges::any_of(
        table.cases, [&](const CaseView& c) { return c.planned.problem.*axis != table.first_case().*axis; });
  };
  TableSeries all{.along_keys = !varies(&Case::seq) && varies(&Case::seq_kv)};
  const auto length_of = [&](const CaseView* c) { return all.length_of(*c); };
  const std::vector<PlannedCase> parts = shared_parts(table, all.along_keys);
  OrderedMap<CaseKey, Series> by_key;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Series& series = by_key[key_of(parts[i])];
    series.shared = parts[i];
    series.cases.push_back(&table.cases[i]);
  }
  for (auto [key, series] : by_key) {
    std::ranges::stable_sort(series.cases, {}, length_of);
    if (std::ranges::adjacent_find(series.cases, {}, length_of) == series.cases.end()) {
      all.series.push_back(std::move(series));
      continue;
    }
    // Masks of one density at one length lie on no line.
    for (const CaseView* c : series.cases) all.series.push_back({c->planned, {c}});
  }
  return all;
}

Labels tell_apart(std::span<const PlannedCase> cases) {
  if (cases.empty()) return {};
  std::vector<std::vector<Trait>> traits;
  std::set<std::string> names;
  std::map<std::pair<std::string, std::size_t>, TraitSpread> spreads;  // all cases are under the name ""
  for (const PlannedCase& planned : cases) {
    const std::vector<Trait>& own = traits.emplace_back(traits_of(planned));
    const std::string& name = *names.insert(origin_name(planned.origin)).first;
    for (std::size_t t = 0; t < own.size(); ++t) {
      spreads[{"", t}].add(own[t]);
      spreads[{name, t}].add(own[t]);
    }
  }
  Labels labels{.shared = names.size() == 1 ? *names.begin() : ""};
  for (std::size_t t = 0; t < traits.front().size(); ++t) {
    const TraitSpread& spread = spreads[{"", t}];
    if (!spread.differs() && !spread.is_always_implied)
      extend_phrase(labels.shared, traits.front()[t].phrase);
  }
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const std::string name = origin_name(cases[i].origin);
    std::string& label = labels.own.emplace_back(names.size() == 1 ? "" : name);
    for (std::size_t t = 0; t < traits[i].size(); ++t) {
      if (spreads[{name, t}].differs()) extend_phrase(label, traits[i][t].phrase);
    }
    if (label.empty() && cases.size() > 1) label = "defaults";
  }
  return labels;
}

Labels tell_apart(std::span<const Series> series) {
  std::vector<PlannedCase> parts;
  for (const Series& each : series) parts.push_back(each.shared);
  return tell_apart(parts);
}

}  // namespace attnbench
