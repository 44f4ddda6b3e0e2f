#include <fmt/format.h>

#include <algorithm>

#include "base/input_error.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "bench/check_cases.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/sweep.hpp"
#include "report/render.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

template <typename Enum>
std::vector<Enum> values_of(const Filter& filter, std::string_view axis) {
  std::vector<Enum> values;
  if (!filter.axes.contains(axis)) return values;
  for (const AxisValue& given : filter.axes.at(axis)) {
    const auto value = static_cast<Enum>(std::get<std::int64_t>(given));
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  return values;
}

// The edge cases and random shapes, sliced by the axis flags.
std::vector<CheckCase> builtin_cases(const CheckCommand& command, const Settings& settings) {
  const Filter filter = read_filter(command.sweep.keys);
  CheckSelection selection{.device = settings.device.kind,
                           .seed = settings.seed,
                           .small = command.small,
                           .edge = command.edge.value_or(""),
                           .dtypes = values_of<Dtype>(filter, "dtype"),
                           .passes = values_of<Pass>(filter, "pass")};
  if (command.random) selection.random_count = *command.random;
  std::vector<CheckCase> cases = check_cases(selection);
  std::erase_if(cases, [&](const CheckCase& c) { return !filter.keeps_case(c.problem, {}); });
  if (cases.empty())
    throw InputError("the flags leave no built-in case; add --seq to check a shape of your own");
  return cases;
}

std::vector<CheckCase> given_cases(const CheckCommand& command, const Sweep& sweep) {
  if (command.edge || command.random || command.small) {
    throw InputError(
        "--edge, --random and --small select built-in cases, so they take no SPEC, --seq, --sizes, "
        "--lengths or --requests");
  }
  std::vector<CheckCase> cases;
  for (const PlannedCase& planned : sweep.cases) cases.push_back({.problem = planned.problem});
  return cases;
}

std::string repeat_command(const Sweep& sweep, const CheckCase& c, const std::string& impl) {
  const std::string selection = c.edge.empty()
                                    ? flags_to_repeat(c.problem)
                                    : fmt::format("--edge {} --dtype {} --pass {}", c.edge,
                                                  to_string(c.problem.dtype), to_string(c.problem.pass));
  return fmt::format("attnbench check {} {}", selection, flags_to_repeat(sweep, {impl}));
}

void check_case(Supervisor& supervisor, const Sweep& sweep, const CheckCase& c,
                std::vector<CheckedRow>& checked) {
  for (const Row& row : supervisor.run({c.problem, sweep.settings.impls, c.edge})) {
    const auto* wrong = std::get_if<Wrong>(&row.outcome);
    const bool known_limit = wrong != nullptr && is_known_limit(c, row.impl, wrong->reason);
    checked.push_back({row, c.edge, known_limit, repeat_command(sweep, c, row.impl)});
  }
}

ExitCode verdict(const std::vector<CheckedRow>& rows) {
  if (std::ranges::any_of(rows, &CheckedRow::failed)) return ExitCode::kFailed;
  if (std::ranges::any_of(rows, &CheckedRow::passed)) return ExitCode::kOk;
  throw InputError("nothing was checked: no implementation could run any of the cases");
}

}  // namespace

ExitCode execute(const CheckCommand& command) {
  const bool builtin = !command.sweep.names_cases();
  const Sweep sweep = builtin ? read_sweep_settings(command.sweep) : read_sweep(command.sweep);
  const std::vector<CheckCase> cases =
      builtin ? builtin_cases(command, sweep.settings) : given_cases(command, sweep);

  defer_interrupts();
  Progress progress;
  Supervisor supervisor = start_supervisor(sweep, protocol::Mode::kCheck, {}, [&] { progress.refresh(); });
  std::vector<CheckedRow> rows;
  const auto print = [&] {
    progress.clear();
    const Environment& environment = supervisor.ready().environment;
    const std::string device = fmt::format("{} ({})", environment.device, environment.device_kind);
    if (!rows.empty()) write_output(render_check(device, rows, command.format, stdout_terminal()));
  };
  progress.start(cases.size());
  try {
    for (const CheckCase& c : cases) {
      progress.begin_case(describe(c.problem));
      check_case(supervisor, sweep, c, rows);
      progress.end_case();
    }
  } catch (...) {
    print();
    throw;
  }
  print();
  supervisor.shut_down();
  return verdict(rows);
}

}  // namespace attnbench
