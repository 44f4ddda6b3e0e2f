#include "report/model_tables.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>

#include "report/axis_columns.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "results/json.hpp"
#include "spec/model.hpp"

namespace attnbench {
namespace {

constexpr std::size_t kMostImplsInALine = 4;

// One call of the layers of one kind.
struct PassPart {
  const PlannedCase* planned;
  const ModelLayers* layers;
  std::size_t position;  // of the case

  double weight() const { return static_cast<double>(layers->layers); }
};

struct ModelPass {
  std::vector<PassPart> parts;

  const ModelLayers& first() const { return *parts.front().layers; }

  template <typename Term>
  double sum(Term term) const {
    double total = 0;
    for (const PassPart& part : parts) total += term(part);
    return total;
  }

  bool is_whole() const {
    return sum(std::mem_fn(&PassPart::weight)) ==
           static_cast<double>(first().model_layers) * static_cast<double>(first().calls);
  }
  double total_flops() const {
    return sum([](const PassPart& part) { return part.weight() * flops(part.planned->problem); });
  }
  double kv_cache_bytes() const {
    return sum([](const PassPart& part) { return part.layers->kv_cache_bytes; });
  }

  // With a '/' between the values that its kinds of layer have.
  std::string text_of(const Axis& axis) const {
    std::vector<std::string> texts;
    for (const PassPart& part : parts) {
      std::string text = axis.text_of(part.planned->problem);
      if (std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
    }
    return fmt::format("{}", fmt::join(texts, "/"));
  }
};

struct ModelPasses {
  std::vector<ModelPass> whole;
  std::size_t partial_count = 0;  // a slice, a shard or an unfinished run lacks some of their cases
};

// The layer of `scope: layer` is not the model's own, so its cases make no pass.
ModelPasses find_passes(std::span<const PlannedCase> cases) {
  std::map<std::int64_t, ModelPass> groups;
  for (std::size_t position = 0; position < cases.size(); ++position) {
    if (cases[position].problem.scope == Scope::kLayer) continue;
    for (const ModelLayers& layers : cases[position].origin.models)
      groups[layers.group].parts.push_back({&cases[position], &layers, position});
  }
  ModelPasses passes;
  for (auto& [group, pass] : groups) {
    if (pass.is_whole()) passes.whole.push_back(std::move(pass));
  }
  passes.partial_count = groups.size() - passes.whole.size();
  return passes;
}

// What tells the passes apart. What a model decides goes without saying, unless a sweep overrides it in
// several ways.
class PassColumns {
 public:
  explicit PassColumns(std::span<const ModelPass> passes) {
    const auto any = [&](auto holds) { return std::ranges::any_of(passes, holds); };
    has_sizes_ = any([](const ModelPass& pass) { return !size_of(pass).empty(); });
    std::vector<const Axis*> of_models;
    for (const Axis& axis : case_axes()) {
      const bool is_always_said =
          axis.name == "batch" || axis.name == "seq" || axis.name == "dtype" || axis.name == "pass";
      if (!is_always_said && !any([&](const ModelPass& pass) { return !is_implied(pass, axis); })) continue;
      const std::string first = passes.front().text_of(axis);
      if (!is_always_said && is_model_axis(axis.name)) {
        of_models.push_back(&axis);
      } else if (axis.name == "seq" ||
                 any([&](const ModelPass& pass) { return pass.text_of(axis) != first; })) {
        axes_.push_back(&axis);
      } else {
        extend_phrase(constants_, fmt::format("{} {}", axis.name, first));
      }
    }
    for (const Axis* axis : of_models) {
      if (tells_apart(passes, *axis)) axes_.push_back(axis);
    }
  }

  Section section(std::string title) const {
    Section section{
        .title = std::move(title), .captions = {constants_}, .columns = {{"model", Align::kLeft}}};
    if (has_sizes_) section.columns.push_back({"size", Align::kLeft});
    for (const Axis* axis : axes_) section.columns.push_back({std::string(axis->name)});
    section.columns.push_back({"layers"});
    return section;
  }

  Cells cells(const ModelPass& pass) const {
    Cells cells = {{model_title(pass.first())}};
    if (has_sizes_) cells.push_back({size_of(pass)});
    for (const Axis* axis : axes_) cells.push_back({pass.text_of(*axis)});
    cells.push_back({std::to_string(pass.first().model_layers)});
    return cells;
  }

 private:
  static const std::string& size_of(const ModelPass& pass) { return pass.parts.front().planned->origin.size; }

  static bool is_implied(const ModelPass& pass, const Axis& axis) {
    return std::ranges::all_of(pass.parts,
                               [&](const PassPart& part) { return axis.is_implied(part.planned->problem); });
  }

  // Whether two passes that the columns so far show alike differ in it.
  bool tells_apart(std::span<const ModelPass> passes, const Axis& axis) const {
    std::map<std::string, std::string> texts;
    return std::ranges::any_of(passes, [&](const ModelPass& pass) {
      std::string line;
      for (const Cell& cell : cells(pass)) line += cell.text + '\n';
      const std::string text = pass.text_of(axis);
      return texts.try_emplace(line, text).first->second != text;
    });
  }

  bool has_sizes_ = false;
  std::vector<const Axis*> axes_;
  std::string constants_;
};

// Its rows are left to `fill`.
template <typename Fill>
std::optional<Section> pass_table(std::span<const PlannedCase> cases, const std::string& title, Fill fill) {
  const ModelPasses passes = find_passes(cases);
  if (passes.whole.empty() && passes.partial_count == 0) return std::nullopt;
  Section section{.title = title};
  if (!passes.whole.empty()) {
    const PassColumns columns(passes.whole);
    section = columns.section(title);
    fill(section, passes.whole, columns);
  }
  if (passes.partial_count > 0) {
    section.notes.push_back(fmt::format("Left out, since some of their cases are missing here: {}.",
                                        format_count(passes.partial_count, "line")));
  }
  return section;
}

// The time, and the speed-up.
Cells pass_time_cells(const ModelPass& pass, std::span<const CaseView* const> cases,
                      const std::string& impl) {
  double ms = 0;
  std::optional<double> baseline_ms = 0;
  bool has_remarks = false;
  for (const PassPart& part : pass.parts) {
    const Reading* reading = cases[part.position]->find(impl);
    if (reading == nullptr) return {{"not run", Tone::kFaint}, {"-", Tone::kFaint}};
    if (!reading->ms) return {status_cell(reading->row->outcome), {"-", Tone::kFaint}};
    const double part_ms = part.weight() * reading->ms->value;
    ms += part_ms;
    // From the paired rounds, so that a model of one kind has the speed-up of its case.
    baseline_ms = baseline_ms && reading->speedup
                      ? std::optional(*baseline_ms + part_ms * reading->speedup->value)
                      : std::nullopt;
    has_remarks = has_remarks || !remarks_on(*reading).empty();
  }
  return {has_remarks ? Cell{"!" + format_time(ms), Tone::kWarning} : Cell{format_time(ms)},
          baseline_ms ? Cell{format_ratio(*baseline_ms / ms) + "x"} : Cell{"-", Tone::kFaint}};
}

std::optional<Section> model_time_table(const View& view, const PrecisionGroup& group) {
  std::vector<PlannedCase> planned;
  std::vector<const CaseView*> cases;
  for (const Table* table : group.tables) {
    for (const CaseView& c : table->cases) {
      if (c.planned.origin.models.empty()) continue;
      planned.push_back(c.planned);
      cases.push_back(&c);
    }
  }
  const auto side_by_side = [&](Section& section, std::span<const ModelPass> passes,
                                const PassColumns& columns) {
    for (const ModelPass& pass : passes) section.rows.push_back(columns.cells(pass));
    for (const std::string& impl : view.impls) {
      section.columns.push_back({"time", Align::kRight, impl});
      if (impl != view.baseline) section.columns.push_back({"speed-up", Align::kRight, impl});
      for (std::size_t i = 0; i < passes.size(); ++i) {
        append(section.rows[i], pass_time_cells(passes[i], cases, impl));
        if (impl == view.baseline) section.rows[i].pop_back();
      }
    }
  };
  const auto stacked = [&](Section& section, std::span<const ModelPass> passes, const PassColumns& columns) {
    append(section.columns, {{"impl", Align::kLeft}, {"time"}, {"speed-up"}});
    for (const ModelPass& pass : passes) {
      for (const std::string& impl : view.impls) {
        Cells& cells = section.rows.emplace_back(columns.cells(pass));
        if (&impl != view.impls.data()) cells.assign(cells.size(), {});
        cells.push_back({impl});
        append(cells, pass_time_cells(pass, cases, impl));
      }
    }
  };
  const std::string title =
      "Attention time of a whole pass" + group.qualifier + ": each case times its layers";
  return view.impls.size() <= kMostImplsInALine ? pass_table(planned, title, side_by_side)
                                                : pass_table(planned, title, stacked);
}

std::optional<Section> model_plan_table(std::span<const PlannedCase> all, const Precision& precision) {
  std::vector<PlannedCase> cases;
  std::ranges::copy_if(all, std::back_inserter(cases),
                       [&](const PlannedCase& c) { return precision.covers(c.problem); });
  const auto fill = [](Section& section, std::span<const ModelPass> passes, const PassColumns& columns) {
    append(section.columns, {{"GFLOP"}, {"KV cache"}});
    for (const ModelPass& pass : passes) {
      const double cache = pass.kv_cache_bytes();
      append(section.rows.emplace_back(columns.cells(pass)),
             {{format_figure(pass.total_flops() / 1e9)},
              cache > 0 ? Cell{format_size(cache)} : Cell{"none", Tone::kFaint}});
    }
    section.notes.emplace_back(
        "The KV cache is one GPU's, for the whole batch. A sliding or chunked layer keeps only a window or a "
        "chunk.");
  };
  return pass_table(cases, "Attention of a whole pass" + precision.qualifier + ": each case times its layers",
                    fill);
}

}  // namespace

Document model_time_tables(const View& view) {
  return section_for_each_precision(view, model_time_table);
}

Document model_plan_tables(std::span<const PlannedCase> cases) {
  Document document;
  for (const Precision& precision : precisions_in(cases, std::mem_fn(&PlannedCase::problem))) {
    if (auto section = model_plan_table(cases, precision)) document.push_back(std::move(*section));
  }
  return document;
}

Json model_plan_json(std::span<const PlannedCase> cases) {
  Json list = Json::array();
  for (const ModelPass& pass : find_passes(cases).whole) {
    const ModelLayers& first = pass.first();
    list.push_back({{"model", first.model},
                    {"tp", first.tp},
                    {"group", first.group},
                    {"layers", first.model_layers},
                    {"flops", count_to_json(pass.total_flops())},
                    {"kv_cache_bytes", count_to_json(pass.kv_cache_bytes())}});
  }
  return list;
}

}  // namespace attnbench
