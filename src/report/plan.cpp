#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/axis_columns.hpp"
#include "report/io_model.hpp"
#include "report/model_tables.hpp"
#include "report/render.hpp"
#include "report/tables.hpp"
#include "report/text.hpp"
#include "results/json.hpp"

namespace attnbench {
namespace {

// The card that a plan for CUDA assumes: an H100 80GB HBM3, with the ceilings measured on one.
// Those for tf32 and f32 are from an H200, which has the same SMs.
constexpr std::int64_t kAssumedMemoryBytes = std::int64_t{80} << 30;

Ceilings assumed_ceilings() {
  return {.gemm_tflops = {{"f16", 785}, {"bf16", 785}, {"tf32", 400}, {"f32", 50}, {"e4m3", 1500}},
          .copy_gbps = 3000};
}

// The implementations that one model describes.
struct Family {
  Scores scores;
  std::string key;  // in CSV and JSON
  std::vector<std::string> impls{};
};

// A plan with its assumptions filled in.
struct Forecast {
  const SweepPlan& plan;
  double memory_bytes;
  Ceilings ceilings;
  bool assumes_ceilings;
  std::vector<Family> families{};

  [[nodiscard]] bool overflows(const Case& problem, const Family& family) const {
    return modelled_footprint_bytes(problem, family.scores) > memory_bytes;
  }

  [[nodiscard]] std::vector<std::string> expected_oom(const Case& problem) const {
    std::vector<std::string> impls;
    for (const Family& family : families) {
      if (overflows(problem, family)) append(impls, family.impls);
    }
    return impls;
  }
};

Forecast make_forecast(const SweepPlan& plan) {
  const bool assumes = plan.device_kind == DeviceKind::kCuda && plan.ceilings.gemm_tflops.empty();
  Forecast forecast{.plan = plan,
                    .memory_bytes = static_cast<double>(plan.memory_bytes.value_or(kAssumedMemoryBytes)),
                    .ceilings = assumes ? assumed_ceilings() : plan.ceilings,
                    .assumes_ceilings = assumes,
                    .families = {{Scores::kMaterialised, "materialised"}, {Scores::kOnChip, "fused"}}};
  for (const std::string& impl : plan.impls) {
    (is_known_materialised(impl) ? forecast.families.front() : forecast.families.back())
        .impls.push_back(impl);
  }
  std::erase_if(forecast.families, [](const Family& family) { return family.impls.empty(); });
  return forecast;
}

Cells family_cells(const Forecast& forecast, const Case& problem, const Family& family,
                   const std::optional<Roof>& roof) {
  const std::string needs = format_size(modelled_footprint_bytes(problem, family.scores));
  const double intensity = arithmetic_intensity(problem, family.scores);
  Cells cells = {forecast.overflows(problem, family) ? Cell{"OOM " + needs, Tone::kWarning} : Cell{needs},
                 {format_size(modelled_traffic_bytes(problem, family.scores))},
                 {format_figure(intensity)}};
  if (roof) cells.push_back({std::string(roof->bound(intensity))});
  return cells;
}

Section plan_table(const Forecast& forecast, const std::string& title,
                   const std::vector<PlannedCase>& cases) {
  const AxisColumns axes(cases);
  const auto roof = roof_for(forecast.ceilings, cases.front().problem.dtype);
  Section section{.title = title, .captions = {axes.constants_outside_title()}, .columns = axes.columns()};
  if (roof) {
    section.captions.push_back(
        (forecast.assumes_ceilings ? "Assuming an H100's ceilings: " : "Measured ceilings: ") +
        describe(*roof));
  }
  append(section.columns, {{"GFLOP"}, {"scores/head"}});
  for (const Family& family : forecast.families) {
    std::vector<std::string_view> names;  // a plug-in's once, for all the combinations of its knobs
    for (const std::string& impl : family.impls) {
      if (names.empty() || names.back() != without_knobs(impl)) names.push_back(without_knobs(impl));
    }
    const std::string group = fmt::format("{}", fmt::join(names, ", "));
    for (const char* name : {"needs", "model HBM", "FLOP/B"})
      section.columns.push_back({name, Align::kRight, group});
    if (roof) section.columns.push_back({"bound", Align::kLeft, group});
  }
  for (const PlannedCase& planned : cases) {
    Cells& cells = section.rows.emplace_back(axes.cells(planned));
    cells.reserve(section.columns.size());
    cells.push_back({format_figure(flops(planned.problem) / 1e9)});
    cells.push_back({format_size(score_bytes_per_head(planned.problem))});
    for (const Family& family : forecast.families)
      append(cells, family_cells(forecast, planned.problem, family, roof));
  }
  return section;
}

Document plan_document(const Forecast& forecast) {
  const SweepPlan& plan = forecast.plan;
  Document document;
  for (const auto& [title, table] : split_into_tables(plan.cases)) {
    std::vector<PlannedCase> cases;
    cases.reserve(table.size());
    for (const std::size_t i : table) cases.push_back(plan.cases[i]);
    document.push_back(plan_table(forecast, title, cases));
  }
  append(document, model_plan_tables(plan.cases));
  std::size_t oom_count = 0;
  for (const PlannedCase& planned : plan.cases) oom_count += forecast.expected_oom(planned.problem).size();
  const std::string totals =
      fmt::format("{}{}, {}; {} expected in {}{}.", plan.name.empty() ? "" : plan.name + ": ",
                  format_count(plan.cases.size(), "case"), format_count(plan.impls.size(), "implementation"),
                  format_count(oom_count, "OOM row"), format_size(forecast.memory_bytes),
                  plan.memory_bytes ? "" : " (assumed; --mem-limit sets it)");
  document.push_back(
      {.notes = {totals, "Needs counts inputs, outputs and scores, but no workspace.", io_model_note()}});
  return document;
}

std::string plan_csv(const Forecast& forecast) {
  const CaseFields case_fields(forecast.plan.cases);
  std::vector<std::string> names = case_fields.names();
  append(names, {"flops", "score_bytes_per_head", "expected_oom"});
  for (const Family& family : forecast.families) {
    for (const char* name : {"_needed_bytes", "_model_hbm_bytes", "_model_intensity", "_model_bound"}) {
      names.push_back(family.key + name);
    }
  }
  if (case_fields.has_models()) names.emplace_back("kv_cache_bytes");
  std::string text = csv_line(names);
  const auto whole = [](double value) { return fmt::format("{:.0f}", value); };
  for (const PlannedCase& planned : forecast.plan.cases) {
    const Case& problem = planned.problem;
    const auto roof = roof_for(forecast.ceilings, problem.dtype);
    std::vector<std::string> fields = case_fields.of(planned);
    append(fields, {whole(flops(problem)), whole(score_bytes_per_head(problem)),
                    fmt::format("{}", fmt::join(forecast.expected_oom(problem), " "))});
    for (const Family& family : forecast.families) {
      const double intensity = arithmetic_intensity(problem, family.scores);
      append(fields, {whole(modelled_footprint_bytes(problem, family.scores)),
                      whole(modelled_traffic_bytes(problem, family.scores)), fmt::format("{:.7g}", intensity),
                      std::string(roof ? roof->bound(intensity) : "")});
    }
    if (case_fields.has_models()) {
      std::vector<std::string> caches;
      for (const ModelLayers& layers : planned.origin.models) caches.push_back(whole(layers.kv_cache_bytes));
      fields.push_back(fmt::format("{}", fmt::join(caches, " ")));
    }
    text += csv_line(fields);
  }
  return text;
}

// Formatted directly: building a JSON tree for each of 100,000 cases takes seconds.
std::string case_json(const Forecast& forecast, const PlannedCase& planned) {
  const Case& problem = planned.problem;
  const auto roof = roof_for(forecast.ceilings, problem.dtype);
  std::string text =
      fmt::format(R"({{"case":{},"flops":{:.0f},"score_bytes_per_head":{:.0f},"expected_oom":{})",
                  dump_json(case_to_json(problem)), flops(problem), score_bytes_per_head(problem),
                  dump_json(forecast.expected_oom(problem)));
  if (!planned.origin.size.empty()) text += R"(,"size":)" + dump_json(planned.origin.size);
  if (!planned.origin.models.empty()) text += R"(,"models":)" + dump_json(models_to_json(planned.origin));
  if (roof) text += fmt::format(R"(,"ridge":{:.7g})", roof->ridge());
  for (const Family& family : forecast.families) {
    const double intensity = arithmetic_intensity(problem, family.scores);
    text += fmt::format(R"(,"{}":{{"needed_bytes":{:.0f},"model_hbm_bytes":{:.0f},"model_intensity":{:.7g})",
                        family.key, modelled_footprint_bytes(problem, family.scores),
                        modelled_traffic_bytes(problem, family.scores), intensity);
    text += roof ? fmt::format(R"(,"model_bound":"{}"}})", roof->bound(intensity)) : "}";
  }
  return text + '}';
}

std::string plan_json(const Forecast& forecast) {
  const SweepPlan& plan = forecast.plan;
  Json head = {{"name", plan.name},
               {"impls", plan.impls},
               {"memory_bytes", plan.memory_bytes.value_or(kAssumedMemoryBytes)},
               {"memory_assumed", !plan.memory_bytes},
               {"ceilings_assumed", forecast.assumes_ceilings}};
  if (Json models = model_plan_json(plan.cases); !models.empty()) head["models"] = std::move(models);
  return dump_listing(head, "cases", plan.cases.size(),
                      [&](std::size_t i) { return case_json(forecast, plan.cases[i]); });
}

}  // namespace

std::string render_plan(const SweepPlan& plan, Format format, const Terminal& terminal) {
  const Forecast forecast = make_forecast(plan);
  if (format == Format::kJson) return plan_json(forecast);
  if (format == Format::kCsv) return plan_csv(forecast);
  return write_document(plan_document(forecast), format, terminal);
}

}  // namespace attnbench
