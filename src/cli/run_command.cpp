#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <exception>
#include <set>

#include "base/input_error.hpp"
#include "base/install.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/sweep.hpp"
#include "process/hosting.hpp"
#include "report/render.hpp"
#include "results/best.hpp"
#include "results/result_store.hpp"
#include "spec/model_reader.hpp"

namespace attnbench {
namespace {

std::string entry(std::string_view name, std::string_view text) {
  return text.empty() ? fmt::format("  {}\n", name) : fmt::format("  {:<17} {}\n", name, text);
}

std::string list_impls(DeviceKind device) {
  const std::vector<std::string> built = std::get<protocol::Names>(ask_worker(protocol::List{device})).impls;
  std::string text = fmt::format("Implementations on {} (--impls)\n", to_string(device));
  for (const KnownImpl& impl : known_impls()) {
    std::string_view caveat = impl.needs_python ? " [needs Python]" : "";
    if (!impl.needs_python && std::ranges::count(built, impl.name) == 0) caveat = " [not available here]";
    text += entry(impl.name, fmt::format("{}{}", impl.help, caveat));
    if (impl.name == "fused" && device == DeviceKind::kCuda)
      text += entry("fused:NAME", "one kernel variant instead of the automatic choice; see docs/kernels.md");
    for (const std::string& name : built) {
      if (name != impl.name && find_known_impl(name) == &impl) text += entry(name, "");
    }
  }
  return text;
}

std::string list_dtypes() {
  const Axis& axis = axis_named("dtype");
  std::map<AxisValue, std::vector<std::string_view>> aliases;
  for (const Word& word : axis.words) {
    if (word.text != axis.format(word.value)) aliases[word.value].push_back(word.text);
  }
  std::string text = "Dtypes (--dtypes)\n";
  for (const auto& [value, names] : aliases)
    text += entry(axis.format(value), fmt::format("also {}", fmt::join(names, ", ")));
  return text;
}

std::string list_sizes() {
  std::string text = "Named sizes (--sizes)\n";
  for (const Size& size : builtin_sizes()) {
    std::vector<std::string> parts;
    for (const Axis& axis : case_axes()) {
      if (size.axes.contains(axis.name))
        parts.push_back(fmt::format("{} {}", axis.name, axis.format(size.axes.at(axis.name).front())));
    }
    text += entry(size.name, fmt::format("{}", fmt::join(parts, ", ")));
  }
  return text;
}

std::string list_models() {
  std::string text = "Models (--model)\n";
  for (const std::string& name : builtin_model_names())
    text += entry(name, summary_of(read_model(intern(name))));
  return text;
}

// What `run --list` prints. It needs no GPU.
std::string render_listing(DeviceKind device) {
  return fmt::format("{}\n{}\n{}\n{}\nShipped configs (SPEC), in {}\n  {}\n", list_impls(device),
                     list_dtypes(), list_sizes(), list_models(), configs_directory().string(),
                     fmt::join(config_names(configs_directory()), ", "));
}

// Everything that can be settled, and refused, before a worker starts.
struct RunRequest {
  Format format;
  protocol::Mode mode;
  std::optional<Shards> shard;
  Sweep sweep;
  std::optional<OutputFile> output;
  bool resume;
  bool is_random;
  bool best;
};

protocol::Mode read_mode(const RunCommand& command) {
  if (command.profile && command.breakdown) throw InputError("give --profile or --breakdown, not both");
  if (command.profile && command.best) throw InputError("give --profile or --best, not both");
  if (command.profile) return protocol::Mode::kProfile;
  return command.breakdown ? protocol::Mode::kBreakdown : protocol::Mode::kMeasure;
}

RunRequest read_request(const RunCommand& command) {
  std::optional<OutputFile> output;
  if (command.output) output.emplace(*command.output);
  if (command.resume && !(output && output->is_regular()))
    throw InputError("--resume needs -o with the file of the run to finish");

  RunRequest request{command.format,
                     read_mode(command),
                     command.shard,
                     read_sweep(command.sweep),
                     output,
                     command.resume,
                     command.sweep.random.has_value(),
                     command.best};
  if (command.output) {
    for (const std::filesystem::path& file : request.sweep.files)
      require_not_overwritten(file, *command.output);
  }
  if (request.mode == protocol::Mode::kProfile) {
    request.sweep.settings.samples = 1;
    request.sweep.settings.warmup = 0;
  }
  return request;
}

std::vector<Dtype> ceiling_dtypes(const RunRequest& request) {
  if (request.mode == protocol::Mode::kProfile) return {};  // their kernels would clutter the profile
  std::set<Dtype> dtypes;
  for (const PlannedCase& planned : request.sweep.cases) dtypes.insert(planned.problem.dtype);
  // A row of any dtype but e4m3 is held against the 16-bit ceiling.
  if (!dtypes.contains(Dtype::kBf16)) dtypes.insert(Dtype::kF16);
  return {dtypes.begin(), dtypes.end()};
}

ResultStore open_store(const RunRequest& request, const Supervisor& supervisor) {
  const Sweep& sweep = request.sweep;
  Environment environment = complete_environment(supervisor.ready(), sweep.plugins);
  environment.started = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  environment.commands = {command_line()};
  ResultStore store({.name = sweep.name,
                     .baseline = sweep.settings.baseline,
                     .environment = std::move(environment),
                     .settings = sweep.settings,
                     .cases_hash = hash_cases(sweep.cases),
                     .shards = request.shard},
                    request.output);
  if (request.resume) {
    store.resume();
  } else if (const auto spared = store.spare_unfinished()) {
    print_notice(fmt::format("{} holds an unfinished run, which --resume would finish. It will be kept as {}",
                             printable(request.output->name()), printable(spared->string())));
  }
  store.add_source_hashes(supervisor.source_hashes());
  return store;
}

std::string repeat_flags(const Sweep& sweep, const Case& problem, const std::string& impl) {
  std::vector<std::string> impls = {sweep.settings.baseline};
  if (impl != impls.front()) impls.push_back(impl);
  std::string flags = flags_to_repeat(problem) + ' ' + flags_to_repeat(sweep, impls);
  if (sweep.settings.regime != Settings{}.regime)
    flags += fmt::format(" --regime {}", to_string(sweep.settings.regime));
  return flags;
}

void measure(const RunRequest& request, Supervisor& supervisor, ResultStore& store, Progress& progress) {
  const Sweep& sweep = request.sweep;
  std::vector<std::size_t> positions = shard_positions(sweep.cases.size(), request.shard);
  if (positions.empty()) print_notice("this shard has no case: there are more shards than cases");
  const std::size_t saved = std::erase_if(
      positions, [&](std::size_t position) { return store.has(sweep.cases[position].problem); });
  if (request.resume)
    print_notice(fmt::format("resuming: {} of {} cases are done", saved, saved + positions.size()));

  progress.start(positions.size());
  for (const std::size_t position : positions) {
    const PlannedCase& planned = sweep.cases[position];
    const std::string label = describe(planned.problem);
    progress.begin_case(label);
    std::vector<Row> rows = supervisor.run({planned.problem, sweep.settings.impls}, [&](std::size_t done) {
      progress.relabel(fmt::format("{} of {} rows of {}", done, sweep.settings.impls.size(), label));
    });
    for (Row& row : rows) {
      row.origin = planned.origin;
      if (request.is_random) row.repeat = repeat_flags(sweep, planned.problem, row.impl);
      row.case_index = static_cast<std::int64_t>(position);
    }
    store.add_source_hashes(supervisor.source_hashes());
    store.add(rows);
    progress.end_case();
  }
}

// Only times of the same rounds can be compared, so all earlier fresh ones go.
void add_fresh_times(std::vector<Row>& rows, const std::vector<Row>& fresh) {
  for (Row& row : rows) {
    auto* timed = std::get_if<Timed>(&row.outcome);
    if (timed == nullptr) continue;
    timed->retimed_ms.clear();
    const auto again = std::ranges::find(fresh, row.impl, &Row::impl);
    if (again == fresh.end()) continue;
    if (again->timed() != nullptr) timed->retimed_ms = again->timed()->samples_ms;
    if (is_failure(again->outcome)) row.outcome = again->outcome;
  }
}

// The least of many noisy times is too low, so the leaders and the baseline get rounds that played no part in
// choosing them.
void retime_finalists(Supervisor& supervisor, ResultStore& store, Progress& progress) {
  const std::string& baseline = store.file().baseline;
  std::map<Case, std::vector<std::string>> finalists = choose_finalists(store.file().rows);
  std::map<Case, std::vector<Row>> rows_by_case;
  for (const Row& row : store.file().rows) rows_by_case[row.problem].push_back(row);

  progress.start(finalists.size());
  for (auto& entry : finalists) {
    const Case& problem = entry.first;
    std::vector<std::string>& impls = entry.second;
    std::vector<Row>& rows = rows_by_case.at(problem);
    const RowIndex index(rows);
    if (index.find_timed(problem, baseline) != nullptr && std::ranges::count(impls, baseline) == 0)
      impls.push_back(baseline);
    const auto is_due = [&](const Row& row) {
      return std::ranges::count(impls, row.impl) > 0 && row.timed()->retimed_ms.empty();
    };
    progress.begin_case("the finalists of " + describe(problem));
    if (std::ranges::any_of(rows, is_due)) {
      add_fresh_times(rows, supervisor.run({problem, impls}));
      store.add_source_hashes(supervisor.source_hashes());
      store.add(rows);
    }
    progress.end_case();
  }
}

void print_results(const RunRequest& request, const ResultStore& store) {
  if (request.output && request.output->is_stdout()) return;
  std::string text = render_results(store.file(), request.format, stdout_terminal());
  if (request.best && (request.format == Format::kTable || request.format == Format::kMarkdown))
    text += '\n' + render_report(store.file(), {.best = true}, request.format, stdout_terminal());
  write_output(text);
}

void explain_missing_kernels(const ResultFile& file) {
  std::set<std::string> reasons;
  bool has_parts = false;
  for (const Row& row : file.rows) {
    const Timed* timed = row.timed();
    if (timed == nullptr) continue;
    if (!timed->kernels_missing.empty()) reasons.insert(timed->kernels_missing);
    has_parts = has_parts || !timed->stages.empty() || !timed->kernels.empty();
  }
  for (const std::string& reason : reasons)
    print_notice("--breakdown cannot list kernels: " + printable(reason));
  if (!has_parts) print_notice("--breakdown: no implementation that was timed has stages; naive has them");
}

// Keeps what a run that stopped early has found. What stopped it stays the error that is reported.
void salvage(const RunRequest& request, ResultStore& store) {
  const auto attempt = [](const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      print_notice(error.what());
    }
  };
  if (store.case_count() == 0) return;
  attempt([&] { store.stop(); });
  attempt([&] { print_results(request, store); });
  if (store.saved_count() > 0) {
    print_notice(fmt::format("finished cases saved: {}; add --resume to finish {}", store.saved_count(),
                             request.output->name()));
  }
}

}  // namespace

ExitCode execute(const RunCommand& command) {
  if (command.list) {
    write_output(render_listing(read_sweep_settings(command.sweep).settings.device.kind));
    return ExitCode::kOk;
  }
  const RunRequest request = read_request(command);
  defer_interrupts();
  std::optional<OutputLock> lock;
  if (request.output) lock.emplace(*request.output);
  Progress progress;
  Supervisor supervisor =
      start_supervisor(request.sweep, request.mode, ceiling_dtypes(request), [&] { progress.refresh(); });
  ResultStore store = open_store(request, supervisor);
  try {
    measure(request, supervisor, store, progress);
    if (request.best) retime_finalists(supervisor, store, progress);
    progress.clear();
    store.complete();
  } catch (...) {
    progress.clear();
    salvage(request, store);
    throw;
  }
  supervisor.shut_down();
  print_results(request, store);
  if (request.mode == protocol::Mode::kBreakdown) explain_missing_kernels(store.file());
  const bool failed = std::ranges::any_of(store.file().rows, is_failure, &Row::outcome);
  return failed ? ExitCode::kFailed : ExitCode::kOk;
}

}  // namespace attnbench
