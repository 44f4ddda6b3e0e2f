#include "results/result_file.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <fstream>
#include <functional>
#include <istream>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "results/hash.hpp"
#include "results/json.hpp"
#include "results/row.hpp"
#include "results/statistics.hpp"

namespace attnbench {
namespace {

// A stored median may have been rounded by another tool; a larger gap means that it was edited.
constexpr double kMedianTolerance = 0.005;

// Attention stays under a large GEMM, but a ceiling may have been measured at the power cap.
constexpr double kMostOfCeiling = 1.5;

constexpr std::uintmax_t kMostGib = 2;
// The library copies nested values by recursion, and finds an object's keys by a linear search.
constexpr int kMostDepth = 32;
constexpr int kMostMembers = 4096;  // of one row, or of all that stands between two rows
constexpr std::size_t kMostCauseBytes = 200;

constexpr const char* kForeign =
    "not a result file, which must be UTF-8 JSON as `run -o` writes it. If it is a Git LFS pointer, run `git "
    "lfs pull`";

Json header_to_json(const ResultFile& file) {
  Json json = {{"schema_version", kSchemaVersion}, {"complete", file.complete}};
  if (!file.name.empty()) json["name"] = file.name;
  json["baseline"] = file.baseline;
  json["environment"] = environment_to_json(file.environment);
  json["settings"] = settings_to_json(file.settings);
  if (!file.cases_hash.empty()) json["cases_hash"] = file.cases_hash;
  if (file.shards) json["shards"] = {{"count", file.shards->count}, {"held", file.shards->held}};
  return json;
}

void require_known_schema(const Json& json) {
  const auto version = optional_field(json, "schema_version", as_count);
  if (!version) throw InputError("not an attnbench result file: it has no 'schema_version'");
  if (*version != kSchemaVersion) {
    throw InputError(fmt::format("its schema_version is {}, but this attnbench reads only version {}",
                                 *version, kSchemaVersion));
  }
}

Shards read_shards(const Json& json) {
  Shards shards{.count = required_field(json, "count", as_count)};
  shards.held = required_field(json, "held", [&](const Json& list) {
    std::vector<std::int64_t> held;
    for (const Json& index : as_array(list)) {
      held.push_back(as_count(index));
      if (held.back() < kFirstShard || held.back() - kFirstShard >= shards.count) {
        throw InputError(fmt::format("there is no shard {} of {}", held.back(), shards.count));
      }
    }
    return held;
  });
  return shards;
}

bool has_stale_median(const Json& json, const Row& row) {
  const Timed* timed = row.timed();
  if (timed == nullptr) return false;
  const auto stored =
      optional_field(json, "ms", [](const Json& ms) { return required_field(ms, "median", as_number); });
  return stored && std::abs(*stored / median(timed->samples_ms) - 1) > kMedianTolerance;
}

// The parser's callback. It takes each row out of the tree as it ends, since JSON takes several times the
// memory.
struct RowReader {
  using Event = Json::parse_event_t;

  std::vector<Row> rows;
  int stale_count = 0;
  std::optional<std::string> bad_row;  // held back, since a fault in the header may explain it
  bool has_begun = false;
  bool is_at_results = false;
  int member_count = 0;

  bool operator()(int depth, Event event, const Json& json) {
    if (!std::exchange(has_begun, true) && event != Event::object_start) throw InputError(kForeign);
    if (depth > kMostDepth) throw InputError("nested too deeply to be a result file");
    if ((event == Event::key || event == Event::object_start) && ++member_count > kMostMembers)
      throw InputError("it has too many keys for a result file");
    if (depth == 1 && event == Event::key) is_at_results = json == "results";
    const bool ends_value = event == Event::object_end || event == Event::array_end || event == Event::value;
    if (depth != 2 || !is_at_results || !ends_value) return true;
    member_count = 0;
    if (!bad_row) take(json);
    return false;
  }

  void take(const Json& json) {
    try {
      Row row = row_from_json(json);
      if (has_stale_median(json, row)) ++stale_count;
      rows.push_back(std::move(row));
    } catch (const InputError& error) {
      bad_row = fmt::format("results[{}]: {}", rows.size(), error.what());
    }
  }
};

Json parse_json(std::istream& text, RowReader& reader) {
  try {
    return Json::parse(text, std::ref(reader));
  } catch (const Json::exception& error) {
    if (text.eof())
      throw InputError(reader.has_begun ? "truncated: the JSON stops short" : "the file is empty");
    if (!reader.has_begun) throw InputError(kForeign);
    // Without the library's "[json.exception...] " tag, and its echo of the input, which may be huge or
    // binary.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    throw InputError(fmt::format("malformed JSON (a result file must be UTF-8 JSON): {}",
                                 cause.substr(0, std::min(cause.find("; last read"), kMostCauseBytes))));
  }
}

ResultFile read_file(std::istream& text) {
  RowReader reader;
  const Json json = parse_json(text, reader);
  require_known_schema(json);
  ResultFile file;
  file.complete = required_field(json, "complete", as_boolean);
  file.baseline = required_field(json, "baseline", as_text);
  file.environment = required_field(json, "environment", environment_from_json);
  read_field(json, "name", as_text, file.name);
  read_field(json, "settings", settings_from_json, file.settings);
  read_field(json, "cases_hash", as_text, file.cases_hash);
  read_field(json, "shards", read_shards, file.shards);
  required_field(json, "results", [](const Json& rows) { return as_array(rows).size(); });
  if (reader.bad_row) throw InputError(*reader.bad_row);
  file.rows = std::move(reader.rows);
  const RowIndex refuses_repeats(file.rows);
  if (reader.stale_count > 0) {
    file.warnings.push_back(
        fmt::format("'ms' disagrees with 'samples_ms' in {} of its rows; the samples are what counts",
                    reader.stale_count));
  }
  return file;
}

}  // namespace

std::string ceiling_warning(const Row& row, const Environment& environment) {
  if (row.timed() == nullptr || environment.device_kind != "cuda") return {};
  // Wider types may be multiplied on the 16-bit tensor cores, and a narrower one has its own.
  double ceiling = 0;
  bool has_16_bits = false;
  for (const auto& [dtype, rate] : environment.ceilings.gemm_tflops) {
    const bool is_16_bits = dtype == to_string(Dtype::kF16) || dtype == to_string(Dtype::kBf16);
    has_16_bits = has_16_bits || is_16_bits;
    if (is_16_bits || dtype == to_string(row.problem.dtype)) ceiling = std::max(ceiling, rate);
  }
  const bool lacks_its_own = row.problem.dtype == Dtype::kE4m3 &&
                             !environment.ceilings.gemm_tflops.contains(std::string(to_string(Dtype::kE4m3)));
  if (!has_16_bits || lacks_its_own || ceiling <= 0) return {};
  if (tflops(row.problem, median(row.timed()->samples_ms)) <= kMostOfCeiling * ceiling) return {};
  return fmt::format("implausible: over {} times the measured GEMM ceiling of {:.0f} TFLOP/s", kMostOfCeiling,
                     ceiling);
}

std::string hash_cases(std::span<const PlannedCase> cases) {
  Hash hash;
  for (const PlannedCase& planned : cases) {
    hash.add(to_flags(planned.problem)).add("\n");
    // Rows of two runs add up to a pass only if the runs agree on its layers.
    if (!planned.origin.models.empty()) hash.add(dump_json(models_to_json(planned.origin)));
  }
  return hash.hex();
}

std::string serialize_results(const ResultFile& file) {
  const RowIndex index(file.rows);
  return dump_listing(header_to_json(file), "results", file.rows.size(), [&](std::size_t i) {
    const Row& row = file.rows[i];
    Json json = row_to_json(row, index.find_timed(row.problem, file.baseline));
    if (const std::string warning = ceiling_warning(row, file.environment); !warning.empty())
      json["warning"] = warning;
    return dump_json(json);
  });
}

ResultFile parse_results(std::istream& text, std::string_view source) {
  return with_context(source, [&] { return read_file(text); });
}

ResultFile read_results(const std::filesystem::path& path) {
  const auto refusal = [&](std::string_view cause) {
    return InputError(fmt::format("cannot read {}: {}", path.string(), cause));
  };
  std::ifstream text(path, std::ios::binary);
  if (!text) throw refusal(std::generic_category().message(errno));
  if (std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) > kMostGib << 30)
    throw refusal(fmt::format("it is larger than {} GiB", kMostGib));
  try {
    return parse_results(text, path.string());
  } catch (const std::ios::failure& error) {
    throw refusal(error.code().message());
  }
}

}  // namespace attnbench
