// From a spec's sizes and axes to its cases.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <set>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "spec/inputs.hpp"
#include "spec/model.hpp"
#include "spec/model_calls.hpp"
#include "spec/model_reader.hpp"
#include "spec/pattern.hpp"
#include "spec/spec.hpp"

namespace attnbench {
namespace {

// These vary fastest, in this order, so that the rows of a sweep over length lie together.
constexpr auto kInnermost = std::to_array<std::string_view>({"seq", "seq_kv"});
constexpr auto kPackingAxes = std::to_array<std::string_view>({"lengths", "requests"});
constexpr std::size_t kMostComparisons = 10 * kMostCases;
constexpr std::size_t kMostNamedInNotice = 8;

void require_few_enough(double count) {
  if (count > kMostCases)
    throw InputError(fmt::format("{:.0f} cases are too many: the most is {}", count, kMostCases));
}

bool picks_model(const Axis& axis) {
  return axis.name == "model" || axis.name == "tp";
}

void assign(const Axis& axis, const AxisValue& value, PlannedCase& planned) {
  if (axis.set != nullptr) return axis.set(planned.problem, value);
  if (picks_model(axis)) return;
  (axis.name == "tokens" ? planned.origin.tokens : planned.origin.hidden) = std::get<std::int64_t>(value);
}

// The product of some of the axes that were given.
class Grid {
 public:
  template <typename Predicate>
  Grid(const AxisValues& given, Predicate is_crossed) {
    const auto append = [&](const Axis& axis) {
      const auto values = given.find(axis.name);
      if (values != given.end() && is_crossed(axis)) dimensions_.push_back({&axis, values->second});
    };
    for (const Axis& axis : spec_axes()) {
      if (std::ranges::count(kInnermost, axis.name) == 0) append(axis);
    }
    for (const std::string_view name : kInnermost) append(axis_named(name));
  }

  double point_count() const {
    double count = 1;
    for (const Dimension& dimension : dimensions_) count *= static_cast<double>(dimension.values.size());
    return count;
  }

  // Sets the axes of point number `index`. False if `size` sets one of them to another value.
  bool visit(std::size_t index, const Size& size, PlannedCase& planned) const {
    for (auto dimension = dimensions_.rbegin(); dimension != dimensions_.rend(); ++dimension) {
      const AxisValue& value = dimension->values[index % dimension->values.size()];
      index /= dimension->values.size();
      const auto own = size.axes.find(dimension->axis->name);
      if (own != size.axes.end() && own->second.front() != value) return false;
      assign(*dimension->axis, value, planned);
    }
    return true;
  }

 private:
  struct Dimension {
    const Axis* axis;
    std::span<const AxisValue> values;
  };

  std::vector<Dimension> dimensions_;  // the last varies fastest
};

// A case with its size's axes and all of its shape, but for what its model gives.
struct Shape {
  PlannedCase planned;
  const Size* size;
  ModelShare share{};
};

class Expander {
 public:
  Expander(const Spec& spec, const Settings& settings)
      : given_(spec.axes), sizes_(spec.sizes), settings_(settings), patterns_(settings.seed) {
    for (auto& [name, values] : given_) {
      std::set<AxisValue> seen;
      std::erase_if(values, [&](const AxisValue& value) { return !seen.insert(value).second; });
    }
  }

  Expansion expand() {
    const Grid options(given_, [](const Axis& axis) { return !axis.is_shape && !picks_model(axis); });
    // A spec without sizes is one size that leaves out every axis.
    const Size whole_sweep;
    for (const Size& size : sizes_.empty() ? std::span(&whole_sweep, 1) : sizes_)
      add_shapes(size, options.point_count());
    if (models_.empty() && given_.contains("tp") && !shapes_.empty())
      throw InputError("tp splits a model, so it needs one");

    for (std::size_t option = 0; option < static_cast<std::size_t>(options.point_count()); ++option) {
      for (Shape shape : shapes_) {
        if (!options.visit(option, *shape.size, shape.planned)) continue;
        if (shape.share.model != nullptr) {
          add_layers(shape);
        } else {
          resolve(shape);
          add_case(std::move(shape.planned));
        }
      }
    }
    require_few_enough(static_cast<double>(cases_.size()));
    if (cases_.empty()) throw InputError(fmt::format("no case is left: {}", fmt::join(notices(), "; ")));
    std::vector<std::string> lines = notices();
    lines.insert(lines.begin(), model_notices_.begin(), model_notices_.end());
    return {std::move(cases_), std::move(lines)};
  }

 private:
  bool gives(const Size& size, std::string_view axis) const {
    return size.axes.contains(axis) || (given_.contains(axis) && !size.sets(axis));
  }

  bool gives(const Shape& shape, std::string_view axis) const {
    return gives(*shape.size, axis) || (shape.share.model != nullptr && is_model_axis(axis));
  }

  // The size's own value, or else the spec's values.
  std::span<const AxisValue> values_of(const Size& size, std::string_view axis) const {
    const AxisValues& axes = size.sets(axis) ? size.axes : given_;
    return axes.contains(axis) ? axes.at(axis) : std::span<const AxisValue>();
  }

  // The first `inputs` that is a file, or kNone.
  Label first_file(const Size& size) const {
    for (const AxisValue& value : values_of(size, "inputs")) {
      if (input_kind(std::get<Label>(value)) == InputKind::kFile) return std::get<Label>(value);
    }
    return Label::kNone;
  }

  void require_some_length(const Size& size) const {
    if (first_file(size) != Label::kNone || gives(size, "seq")) return;
    std::string_view unpacked;
    for (const std::string_view axis : kPackingAxes) {
      const std::span<const AxisValue> values = values_of(size, axis);
      if (values.empty()) continue;
      if (std::ranges::count(values, AxisValue(Label::kNone)) == 0) return;
      unpacked = axis;
    }
    if (!sizes_.empty())
      throw InputError(size.where + ": a size needs a seq, lengths or requests, its own or the spec's");
    if (unpacked.empty()) throw InputError("there is no case: give seq or sizes, or lengths or requests");
    throw InputError(fmt::format("{} 'none' needs a shape: give seq or sizes", unpacked));
  }

  // The first axis that the size sets to none of the values that were asked for, or empty.
  std::string_view filtered_by(const Size& size, const PlannedCase& planned) {
    for (const auto& [name, values] : given_) {
      if (!size.sets(name)) continue;
      comparisons_ += values.size();
      if (comparisons_ > kMostComparisons)
        throw InputError(fmt::format("too many sizes and {} values to match against each other", name));
      const auto own = size.axes.find(name);
      const Axis& axis = axis_named(name);
      const auto matches = [&](const AxisValue& value) {
        return own != size.axes.end() ? own->second.front() == value
                                      : has_value(planned.problem, axis, value);
      };
      if (std::ranges::none_of(values, matches)) return name;
    }
    return {};
  }

  PlannedCase shape_at(const Size& size, const Grid& grid, std::size_t index) const {
    PlannedCase shape;
    Case& c = shape.problem;
    shape.origin.size = size.name;
    if (settings_.device.kind == DeviceKind::kCpu) c.dtype = Dtype::kF32;
    for (const auto& [name, values] : size.axes) assign(axis_named(name), values.front(), shape);
    grid.visit(index, size, shape);
    apply_totals(shape);
    follow_leaders(c, [&](std::string_view axis) { return gives(size, axis); });
    return shape;
  }

  // Rows know a model by its name, so no two have the same.
  const Model& model_for(Label request) {
    if (const auto known = models_.find(request); known != models_.end()) return known->second;
    Model model = read_model(request);
    if (const int count = ++name_counts_[to_lower(model.name)]; count > 1) {
      model.name += fmt::format("#{}", count);
      model.notices.push_back("this is the name of " + printable(to_string(request)));
    }
    for (const std::string& notice : model.notices) model_notices_.push_back(model.name + ": " + notice);
    return models_.emplace(request, std::move(model)).first->second;
  }

  void add_shapes(const Size& size, double options) {
    require_some_length(size);
    const std::span<const AxisValue> models = values_of(size, "model");
    if (models.empty() && size.sets("tp"))
      throw InputError(size.where + ": tp splits a model, so it needs one");
    if (models.empty()) return add_shapes(size, {}, options);
    const std::array<AxisValue, 1> whole = {std::int64_t{1}};
    for (const AxisValue& request : models) {
      const Model& model = model_for(std::get<Label>(request));
      for (const AxisValue& tp : gives(size, "tp") ? values_of(size, "tp") : whole)
        add_shapes(size, {&model, std::get<std::int64_t>(tp)}, options);
    }
  }

  void add_shapes(const Size& size, const ModelShare& share, double options) {
    const Grid grid(given_, [&](const Axis& axis) { return axis.is_shape && !size.sets(axis.name); });
    require_few_enough(options * grid.point_count());
    // Heads that a size fixes are not at fault when the other count comes from a list for all sizes.
    const bool has_crossed_heads = share.model == nullptr && size.sets("heads") != size.sets("kv_heads");
    const std::size_t shapes_before = shapes_.size();
    std::string_view filter;
    for (std::size_t index = 0; index < static_cast<std::size_t>(grid.point_count()); ++index) {
      PlannedCase shape = shape_at(size, grid, index);
      const Case& c = shape.problem;
      if (const std::string_view axis = filtered_by(size, shape); !axis.empty()) {
        filter = axis;
      } else if (has_crossed_heads && c.heads % c.kv_heads != 0) {
        indivisible_[c.kv_heads].insert(
            fmt::format("{} ({} heads)", size.name.empty() ? size.where : size.name, c.heads));
      } else {
        shapes_.push_back({std::move(shape), &size, share});
        kept_ += share.model == nullptr ? 1 : static_cast<double>(share.model->kinds.size());
      }
    }
    if (shapes_.size() == shapes_before && !filter.empty()) filtered_[filter].insert(&size);
    visited_ += grid.point_count();
    require_few_enough(std::max(visited_, options * kept_));
  }

  // A file's tensors give the sizes that the spec leaves out. Built-in inputs beside it take them too, so
  // that the two compare. False if there is no file to take them from.
  bool take_recorded_shape(Shape& shape) {
    const Size& size = *shape.size;
    Case& c = shape.planned.problem;
    const bool is_file = input_kind(c) == InputKind::kFile;
    const Label file = is_file ? c.inputs : first_file(size);
    if (file == Label::kNone) return false;
    const Case recorded = patterns_.recording_for(file)->shape();
    if (!is_file && gives(size, "seq") && c.seq != recorded.seq) return false;
    for (const Axis& axis : case_axes()) {
      if (axis.is_shape && !gives(shape, axis.name)) axis.set(c, axis.get(recorded));
    }
    apply_totals(shape.planned);
    if (!gives(shape, "kv_heads")) c.kv_heads = c.heads / std::gcd(c.heads, recorded.group());
    if (is_file && size.name.empty())
      shape.planned.origin.size = printable(std::filesystem::path(to_string(file)).stem().string());
    return true;
  }

  // Drawn lengths hold the tokens that the case would hold without them.
  DrawnExtent drawn_extent(const Shape& shape, bool has_seq) const {
    const Case& c = shape.planned.problem;
    if (shape.planned.origin.tokens > 0) return {.tokens = shape.planned.origin.tokens};
    if (has_seq) return {.tokens = c.batch * c.seq};
    return {.sequences = gives(*shape.size, "batch") ? c.batch : 0};
  }

  void resolve(Shape& shape) {
    const bool has_seq = take_recorded_shape(shape) || gives(*shape.size, "seq");
    Case& c = shape.planned.problem;
    if (has_requests(c) && !gives(shape, "causal")) c.causal = true;
    const Case requested = c;
    c = patterns_.resolve(requested, drawn_extent(shape, has_seq));
    if (is_packed(requested) && shape.planned.origin.tokens != c.seq) shape.planned.origin.tokens = 0;

    const Size& size = *shape.size;
    const std::string_view packing = has_requests(requested) ? "requests" : "lengths";
    const bool keeps_its_shape = !size.name.empty() && size.sets("seq") && !size.sets(packing);
    const bool is_unchanged =
        c.batch == requested.batch && c.seq == requested.seq && c.seq_kv == requested.seq_kv;
    if (!keeps_its_shape || is_unchanged) return;
    const auto extents = [](const Case& of) {
      return fmt::format("batch {}, seq {}{}", of.batch, of.seq,
                         of.seq_kv == of.seq ? "" : fmt::format(", seq_kv {}", of.seq_kv));
    };
    throw InputError(
        fmt::format("a named size keeps its shape, but {} would turn {} from {} into {}; give heads and "
                    "head_dim instead of sizes",
                    packing, in_quotes(size.name), extents(requested), extents(c)));
  }

  // Its position. An equal case that came before stands for it.
  std::size_t add_case(PlannedCase planned) {
    const auto [entry, is_new] = positions_.try_emplace(planned.problem, cases_.size());
    if (is_new) cases_.push_back(std::move(planned));
    return entry->second;
  }

  // A case for each call of each kind of the model's layers, which together are one pass through it.
  void add_layers(const Shape& whole) {
    const Model& model = *whole.share.model;
    const ModelCalls pass =
        calls_of(whole.share, whole.planned, [&](std::string_view axis) { return gives(*whole.size, axis); });
    layer_notices_.insert(pass.notices.begin(), pass.notices.end());
    if (pass.calls.empty()) return;
    std::vector<std::size_t> positions;
    for (const LayerCall& call : pass.calls) {
      Shape shape = {call.planned, whole.size, whole.share};
      with_context(model.name, [&] { resolve(shape); });
      positions.push_back(add_case(std::move(shape.planned)));
    }
    const auto group = std::ssize(groups_);
    if (!groups_.emplace(whole.share, positions).second) return;
    for (std::size_t i = 0; i < positions.size(); ++i) {
      const LayerKind& kind = *pass.calls[i].kind;
      PlannedCase& planned = cases_[positions[i]];
      planned.origin.models.push_back({.model = model.name,
                                       .tp = whole.share.tp,
                                       .kind = kind.name,
                                       .layers = kind.layers,
                                       .model_layers = model.layers(),
                                       .calls = pass.per_layer,
                                       .group = group,
                                       .kv_cache_bytes = kv_cache_bytes(kind, planned.problem)});
    }
  }

  std::vector<std::string> notices() const {
    std::vector<std::string> lines(layer_notices_.begin(), layer_notices_.end());
    for (const auto& [axis, dropped] : filtered_) {
      lines.push_back(fmt::format("{} drops {} of the {} sizes, since a size keeps the value that it sets",
                                  axis, dropped.size(), sizes_.size()));
    }
    for (const auto& [kv_heads, sizes] : indivisible_) {
      const auto end =
          std::next(sizes.begin(), static_cast<std::ptrdiff_t>(std::min(sizes.size(), kMostNamedInNotice)));
      lines.push_back(fmt::format("kv_heads {} drops the sizes whose heads it does not divide: {}{}",
                                  kv_heads, fmt::join(sizes.begin(), end, ", "),
                                  end == sizes.end() ? "" : ", ..."));
    }
    return lines;
  }

  AxisValues given_;
  std::span<const Size> sizes_;
  const Settings& settings_;
  PatternResolver patterns_;
  std::vector<Shape> shapes_;
  std::vector<PlannedCase> cases_;
  std::map<Case, std::size_t> positions_;
  std::map<Label, Model> models_;
  std::map<std::string, int> name_counts_;
  std::vector<std::string> model_notices_;
  // The cases of each pass through a model.
  std::set<std::pair<ModelShare, std::vector<std::size_t>>> groups_;
  std::set<std::string> layer_notices_;  // about models that a tp dropped, and mixed batches
  std::map<std::string_view, std::set<const Size*>> filtered_;  // the sizes that each axis dropped
  std::map<std::int64_t, std::set<std::string>> indivisible_;   // the sizes that each kv_heads dropped
  std::size_t comparisons_ = 0;
  double visited_ = 0;
  double kept_ = 0;  // shapes, with one for each kind of layer
};

}  // namespace

Expansion expand(const Spec& spec, const Settings& settings) {
  return Expander(spec, settings).expand();
}

}  // namespace attnbench
