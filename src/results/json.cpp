#include "results/json.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "results/statistics.hpp"
#include "results/traffic.hpp"
#include "spec/layer_shape.hpp"
#include "spec/settings.hpp"

namespace attnbench {
namespace {

[[noreturn]] void refuse(const Json& json, std::string_view expected) {
  const std::string found = json.is_number() ? json.dump() : json.type_name();
  throw InputError(fmt::format("expected {}, found {}", expected, found));
}

// Wide enough for any clock, and narrow enough that every ratio of ratios is finite.
constexpr double kLeastMs = 1e-12;
constexpr double kMostMs = 1e12;

// A case holds only hashes of its lengths and masks, so what they come to is stored beside it.
void write_pattern(Json& json, const Case& problem) {
  if (has_pattern(problem)) json["visible_pairs"] = problem.pattern.pairs;
  if (problem.pattern.keys) json["visible_keys"] = *problem.pattern.keys;
  if (!is_packed(problem)) return;
  json["sequences"] = problem.pattern.sequences;
  json["longest"] = problem.pattern.longest;
  if (has_requests(problem)) json["longest_keys"] = problem.pattern.longest_keys;
}

Case read_case(const Json& json) {
  Case problem = required_field(json, "case", case_from_json);
  if (has_pattern(problem)) problem.pattern.pairs = required_field(json, "visible_pairs", as_count);
  read_field(json, "visible_keys", as_count, problem.pattern.keys);
  if (is_packed(problem)) {
    problem.pattern.sequences = required_field(json, "sequences", as_count);
    problem.pattern.longest = required_field(json, "longest", as_count);
    problem.pattern.longest_keys =
        !has_requests(problem) ? problem.pattern.longest : required_field(json, "longest_keys", as_count);
    if (problem.batch != 1 || problem.pattern.longest < 1 || problem.pattern.longest > problem.seq ||
        problem.pattern.longest_keys < problem.pattern.longest ||
        problem.pattern.longest_keys > problem.seq_kv) {
      throw InputError("'batch', 'seq' and 'longest' describe no packed batch");
    }
    validate(problem);
  }
  return canonical(problem);
}

// For other tools: the name says the same. A number stays text if JSON would spell it another way.
void write_knobs(Json& json, const Row& row) {
  for (const auto& [name, text] : row.knobs()) {
    const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const bool is_plain = (value.is_number() || value.is_boolean()) && value.dump() == text;
    json["knobs"][name] = is_plain ? value : Json(text);
  }
}

std::vector<ModelLayers> read_models(const Json& json) {
  std::vector<ModelLayers> models;
  for (const Json& entry : as_array(json)) {
    models.push_back({.model = required_field(entry, "model", as_text),
                      .tp = required_field(entry, "tp", as_count),
                      .kind = required_field(entry, "kind", as_text),
                      .layers = required_field(entry, "layers", as_count),
                      .model_layers = required_field(entry, "model_layers", as_count),
                      .calls = optional_field(entry, "calls", as_count).value_or(1),
                      .group = required_field(entry, "group", as_count),
                      .kv_cache_bytes = required_field(entry, "kv_cache_bytes", as_number)});
    if (models.back().layers == 0) throw InputError("'layers' is 0");
  }
  return models;
}

Json spread_to_json(const Summary& summary) {
  return {{"median", summary.median}, {"p10", summary.p10}, {"p90", summary.p90}};
}

Json kernel_to_json(const KernelTime& kernel) {
  Json json = {{"name", kernel.name}, {"median_ms", kernel.median_ms}, {"gap_ms", kernel.gap_ms}};
  if (!kernel.launch) return json;
  json["grid"] = kernel.launch->grid;
  json["threads"] = kernel.launch->threads;
  json["registers"] = kernel.launch->registers;
  json["local_bytes"] = kernel.launch->local_bytes;
  json["shared_bytes"] = kernel.launch->shared_bytes;
  json["blocks_per_sm"] = kernel.occupancy.blocks_per_sm;
  json["occupancy"] = kernel.occupancy.share;
  json["limited_by"] = kernel.occupancy.limited_by;
  return json;
}

void write_timed(Json& json, const Row& row, const Timed& timed, const Timed* baseline) {
  const Case& problem = row.problem;
  const Summary ms = summarize(timed.samples_ms);
  json["peak_bytes"] = timed.peak_bytes;
  json["ms"] = spread_to_json(ms);
  json["ms"]["min"] = ms.min;
  json["ms"]["mean"] = ms.mean;
  json["model_gbps"] = modelled_gbps(problem, scores_of(row), ms.median);
  if (problem.scope == Scope::kLayer) json["samples_per_second"] = samples_per_second(problem, ms.median);
  if (baseline != nullptr) json["speedup"] = spread_to_json(summarize_ratio(*baseline, timed));
  json["rel_error"] = timed.rel_error;
  if (timed.unquantised_error) json["unquantised_error"] = *timed.unquantised_error;
  json["interleaved"] = timed.interleaved;
  json["gated"] = timed.gated;
  if (timed.sm_clock_mhz) json["sm_clock_mhz"] = *timed.sm_clock_mhz;
  json["throttled_share"] = timed.throttled_share;
  for (const StageTime& stage : timed.stages) {
    json["stages"].push_back({{"name", stage.name}, {"median_ms", stage.median_ms}});
  }
  for (const KernelTime& kernel : timed.kernels) json["kernels"].push_back(kernel_to_json(kernel));
  if (!timed.kernels_missing.empty()) json["kernels_missing"] = timed.kernels_missing;
  if (timed.host_ms) json["host_ms"] = *timed.host_ms;
  json["samples_ms"] = timed.samples_ms;
  if (!timed.retimed_ms.empty()) json["retimed_ms"] = timed.retimed_ms;
}

std::vector<double> read_samples(const Json& json) {
  if (as_array(json).empty()) throw InputError("an ok row needs at least one sample");
  std::vector<double> samples;
  samples.reserve(json.size());
  for (const Json& sample : json) {
    const double ms = as_number(sample);
    if (ms < kLeastMs || ms > kMostMs) throw InputError(fmt::format("{} is not a possible time", ms));
    samples.push_back(ms);
  }
  return samples;
}

std::vector<StageTime> read_stages(const Json& json) {
  std::vector<StageTime> stages;
  for (const Json& stage : as_array(json)) {
    stages.push_back({required_field(stage, "name", as_text), required_field(stage, "median_ms", as_number)});
  }
  return stages;
}

double read_gap(const Json& json) {
  if (!json.is_number()) refuse(json, "a number");
  return json.get<double>();
}

std::array<std::int64_t, 3> read_grid(const Json& json) {
  if (as_array(json).size() != 3) throw InputError("expected three sizes");
  return {as_count(json[0]), as_count(json[1]), as_count(json[2])};
}

KernelTime read_kernel(const Json& json) {
  KernelTime kernel{required_field(json, "name", as_text), required_field(json, "median_ms", as_number),
                    required_field(json, "gap_ms", read_gap)};
  const auto grid = optional_field(json, "grid", read_grid);
  if (!grid) return kernel;
  const auto count = [&](std::string_view key) { return required_field(json, key, as_count); };
  kernel.launch = {*grid, count("threads"), count("registers"), count("local_bytes"), count("shared_bytes")};
  kernel.occupancy = {count("blocks_per_sm"), required_field(json, "occupancy", as_number),
                      required_field(json, "limited_by", as_text)};
  return kernel;
}

std::vector<KernelTime> read_kernels(const Json& json) {
  std::vector<KernelTime> kernels;
  for (const Json& kernel : as_array(json)) kernels.push_back(read_kernel(kernel));
  return kernels;
}

Timed read_timed(const Json& json) {
  Timed timed;
  timed.samples_ms = required_field(json, "samples_ms", read_samples);
  timed.peak_bytes = required_field(json, "peak_bytes", as_count);
  read_field(json, "rel_error", as_number, timed.rel_error);
  read_field(json, "unquantised_error", as_number, timed.unquantised_error);
  read_field(json, "interleaved", as_boolean, timed.interleaved);
  read_field(json, "gated", as_boolean, timed.gated);
  read_field(json, "sm_clock_mhz", as_number, timed.sm_clock_mhz);
  read_field(json, "throttled_share", as_number, timed.throttled_share);
  read_field(json, "stages", read_stages, timed.stages);
  read_field(json, "kernels", read_kernels, timed.kernels);
  read_field(json, "kernels_missing", as_text, timed.kernels_missing);
  read_field(json, "host_ms", as_number, timed.host_ms);
  read_field(json, "retimed_ms", read_samples, timed.retimed_ms);
  return timed;
}

Outcome read_outcome(const Json& json) {
  const std::string status = required_field(json, "status", as_text);
  if (status == "ok") return read_timed(json);
  const std::string reason = optional_field(json, "reason", as_text).value_or("");
  if (status == "unsupported") return Unsupported{reason};
  if (status == "wrong") return Wrong{reason};
  if (status == "crashed") return Crashed{reason};
  if (status == "timeout") return TimedOut{reason};
  if (status != "oom") throw InputError("unknown status " + in_quotes(status));
  OutOfMemory oom{reason};
  read_field(json, "needed_bytes", as_count, oom.needed_bytes);
  read_field(json, "free_bytes", as_count, oom.free_bytes);
  return oom;
}

template <class Value>
void write_if_known(Json& json, const char* key, const Value& value) {
  if (value != Value{}) json[key] = value;
}

template <auto kRead>
auto read_map(const Json& json) {
  std::map<std::string, decltype(kRead(json))> values;
  for (const auto& item : as_object(json).items()) {
    values[item.key()] = with_context(in_quotes(item.key()), [&] { return kRead(item.value()); });
  }
  return values;
}

std::vector<std::string> read_commands(const Json& json) {
  std::vector<std::string> commands;
  for (const Json& command : as_array(json)) commands.push_back(as_text(command));
  return commands;
}

Ceilings read_ceilings(const Json& json) {
  Ceilings ceilings;
  read_field(json, "gemm_tflops", read_map<as_number>, ceilings.gemm_tflops);
  read_field(json, "copy_gbps", as_number, ceilings.copy_gbps);
  return ceilings;
}

}  // namespace

bool as_boolean(const Json& json) {
  if (!json.is_boolean()) refuse(json, "true or false");
  return json.get<bool>();
}

std::int64_t as_count(const Json& json) {
  // jq and JavaScript write large integers as floats, and may round the largest up to 2^63.
  constexpr double kLimit = 0x1p63;
  const double value = json.is_number() ? json.get<double>() : -1;
  if (value < 0 || value > kLimit || value != std::floor(value)) refuse(json, "a whole number from 0 up");
  return value == kLimit ? std::numeric_limits<std::int64_t>::max() : json.get<std::int64_t>();
}

double as_number(const Json& json) {
  if (!json.is_number() || json.get<double>() < 0) refuse(json, "a number from 0 up");
  return json.get<double>();
}

std::string as_text(const Json& json) {
  if (!json.is_string()) refuse(json, "a string");
  return json.get<std::string>();
}

const Json& as_array(const Json& json) {
  if (!json.is_array()) refuse(json, "an array");
  return json;
}

const Json& as_object(const Json& json) {
  if (!json.is_object()) refuse(json, "an object");
  return json;
}

const Json* find_field(const Json& object, std::string_view key) {
  const auto found = as_object(object).find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string dump_json(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string dump_listing(const Json& head, std::string_view list_key, std::size_t count,
                         const std::function<std::string(std::size_t)>& dump_item) {
  std::string text = "{\n";
  for (const auto& item : head.items())
    text += fmt::format(" \"{}\": {},\n", item.key(), dump_json(item.value()));
  text += fmt::format(" \"{}\": [", list_key);
  for (std::size_t i = 0; i < count; ++i) {
    text += i == 0 ? "\n  " : ",\n  ";
    text += dump_item(i);
  }
  text += "\n ]\n}\n";
  return text;
}

Json count_to_json(double count) {
  return count < 0x1p63 ? Json(static_cast<std::int64_t>(count)) : Json(count);
}

Json models_to_json(const CaseOrigin& origin) {
  Json list = Json::array();
  for (const ModelLayers& layers : origin.models) {
    list.push_back({{"model", layers.model},
                    {"tp", layers.tp},
                    {"kind", layers.kind},
                    {"layers", layers.layers},
                    {"model_layers", layers.model_layers},
                    {"group", layers.group},
                    {"kv_cache_bytes", count_to_json(layers.kv_cache_bytes)}});
    if (layers.calls != 1) list.back()["calls"] = layers.calls;
  }
  return list;
}

Json row_to_json(const Row& row, const Timed* baseline) {
  Json json;
  json["case"] = case_to_json(row.problem);
  json["impl"] = row.impl;
  write_knobs(json, row);
  json["status"] = status_name(row.outcome);
  json["flops"] = count_to_json(flops(row.problem));
  json["model_hbm_bytes"] = count_to_json(modelled_traffic_bytes(row.problem, scores_of(row)));
  write_pattern(json, row.problem);
  json["case_index"] = row.case_index;
  if (!row.origin.size.empty()) json["size"] = row.origin.size;
  if (row.origin.tokens > 0) json["tokens"] = row.origin.tokens;
  if (row.origin.hidden > 0) json["hidden"] = row.origin.hidden;
  if (!row.origin.models.empty()) json["models"] = models_to_json(row.origin);
  json["flush_bytes"] = row.flush_bytes;
  if (row.materialised) json["materialised"] = true;
  if (!row.variant.empty()) json["variant"] = row.variant;
  if (!row.note.empty()) json["note"] = row.note;
  if (!row.repeat.empty()) json["repeat"] = row.repeat;
  if (const Timed* timed = row.timed()) {
    write_timed(json, row, *timed, baseline);
  } else {
    json["reason"] = reason_of(row.outcome);
  }
  if (const auto* oom = std::get_if<OutOfMemory>(&row.outcome)) {
    json["needed_bytes"] = oom->needed_bytes;
    json["free_bytes"] = oom->free_bytes;
  }
  return json;
}

Row row_from_json(const Json& json) {
  Row row;
  row.problem = read_case(json);
  row.impl = required_field(json, "impl", as_text);
  if (row.impl.empty()) throw InputError("'impl' is empty");
  row.outcome = read_outcome(json);
  read_field(json, "case_index", as_count, row.case_index);
  read_field(json, "size", as_text, row.origin.size);
  read_field(json, "tokens", as_count, row.origin.tokens);
  read_field(json, "hidden", as_count, row.origin.hidden);
  read_field(json, "models", read_models, row.origin.models);
  read_field(json, "flush_bytes", as_count, row.flush_bytes);
  row.materialised =
      optional_field(json, "materialised", as_boolean).value_or(is_known_materialised(row.impl));
  read_field(json, "variant", as_text, row.variant);
  read_field(json, "repeat", as_text, row.repeat);
  read_field(json, "note", as_text, row.note);
  return row;
}

Json environment_to_json(const Environment& environment) {
  Json json = {{"device", environment.device}, {"device_kind", environment.device_kind}};
  write_if_known(json, "compute_capability", environment.compute_capability);
  write_if_known(json, "memory_bytes", environment.memory_bytes);
  write_if_known(json, "l2_bytes", environment.l2_bytes);
  write_if_known(json, "power_limit_w", environment.power_limit_w);
  write_if_known(json, "host", environment.host);
  write_if_known(json, "started", environment.started);
  write_if_known(json, "commands", environment.commands);
  write_if_known(json, "commit", environment.commit);
  write_if_known(json, "program_hash", environment.program_hash);
  write_if_known(json, "plugin_hashes", environment.plugin_hashes);
  write_if_known(json, "source_hashes", environment.source_hashes);
  write_if_known(json, "auto_flush", environment.auto_flush);
  write_if_known(json, "versions", environment.versions);
  Json ceilings;
  write_if_known(ceilings, "gemm_tflops", environment.ceilings.gemm_tflops);
  write_if_known(ceilings, "copy_gbps", environment.ceilings.copy_gbps);
  if (!ceilings.is_null()) json["ceilings"] = ceilings;
  return json;
}

Environment environment_from_json(const Json& json) {
  Environment environment;
  environment.device = required_field(json, "device", as_text);
  read_field(json, "device_kind", as_text, environment.device_kind);
  read_field(json, "compute_capability", as_text, environment.compute_capability);
  read_field(json, "memory_bytes", as_count, environment.memory_bytes);
  read_field(json, "l2_bytes", as_count, environment.l2_bytes);
  read_field(json, "power_limit_w", as_number, environment.power_limit_w);
  read_field(json, "host", as_text, environment.host);
  read_field(json, "started", as_text, environment.started);
  read_field(json, "commands", read_commands, environment.commands);
  read_field(json, "commit", as_text, environment.commit);
  read_field(json, "program_hash", as_text, environment.program_hash);
  read_field(json, "plugin_hashes", read_map<as_text>, environment.plugin_hashes);
  read_field(json, "source_hashes", read_map<as_text>, environment.source_hashes);
  read_field(json, "auto_flush", as_text, environment.auto_flush);
  read_field(json, "versions", read_map<as_text>, environment.versions);
  read_field(json, "ceilings", read_ceilings, environment.ceilings);
  return environment;
}

}  // namespace attnbench
