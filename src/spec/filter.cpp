#include "spec/filter.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "spec/axes.hpp"
#include "spec/knobs.hpp"
#include "spec/model.hpp"
#include "spec/pattern.hpp"

namespace attnbench {

bool has_value(const Case& c, const Axis& axis, const AxisValue& value) {
  if (axis.name == "tokens") return c.batch == derived_count(std::get<std::int64_t>(value), c.seq);
  if (axis.name == "hidden") return c.heads == derived_count(std::get<std::int64_t>(value), c.head_dim);
  if (axis.get(c) == value) return true;
  if (axis.label != nullptr) return has_label(c, axis.label, std::get<Label>(value));
  Case asked = c;
  axis.set(asked, value);
  return canonical(asked) == canonical(c);
}

bool Filter::keeps_case(const Case& c, const CaseOrigin& origin) const {
  const auto names_it = [&](const std::string& size) {
    return size == origin.size || to_lower(size) == origin.size;
  };
  if (!sizes.empty() && std::ranges::none_of(sizes, names_it)) return false;
  return std::ranges::all_of(axes, [&](const auto& entry) {
    if (entry.first == "model" || entry.first == "tp")
      return std::ranges::any_of(origin.models,
                                 [&](const ModelLayers& layers) { return keeps_layers(layers); });
    const Axis& axis = axis_named(entry.first);
    return std::ranges::any_of(entry.second,
                               [&](const AxisValue& value) { return has_value(c, axis, value); });
  });
}

bool Filter::keeps_layers(const ModelLayers& layers) const {
  const auto names_it = [&](const AxisValue& model) {
    return to_lower(ModelRequest(std::get<Label>(model)).name()) == to_lower(layers.model);
  };
  return (!axes.contains("model") || std::ranges::any_of(axes.at("model"), names_it)) &&
         (!axes.contains("tp") || std::ranges::count(axes.at("tp"), AxisValue(layers.tp)) > 0);
}

CaseOrigin Filter::kept_origin(CaseOrigin origin) const {
  std::erase_if(origin.models, [&](const ModelLayers& layers) { return !keeps_layers(layers); });
  return origin;
}

bool Filter::keeps_impl(std::string_view impl) const {
  return impls.empty() ||
         std::ranges::any_of(impls, [&](const std::string& name) { return answers_to(impl, name); });
}

}  // namespace attnbench
