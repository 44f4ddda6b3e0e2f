#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/format_option.hpp"
#include "cli/shard.hpp"
#include "cli/sweep.hpp"
#include "report/render.hpp"

namespace attnbench {
namespace {

// The CPU is always at hand to be asked. A GPU may not be.
std::optional<std::int64_t> memory_limit(const Settings& settings) {
  if (settings.mem_limit_bytes || settings.device.kind != DeviceKind::kCpu) return settings.mem_limit_bytes;
  return std::get<protocol::Ready>(ask_worker(protocol::Start{.settings = {.device = settings.device}}))
      .environment.memory_bytes;
}

ExitCode plan(const Arguments& arguments) {
  const Format format = read_format(arguments, kTextFormats);
  const std::optional<Shards> shard = read_shard(arguments);
  Sweep sweep = read_sweep(arguments);
  SweepPlan plan{.name = sweep.name,
                 .impls = sweep.settings.impls,
                 .memory_bytes = memory_limit(sweep.settings),
                 .device_kind = sweep.settings.device.kind};
  if (const auto path = arguments.value("like")) {
    const Environment measured = read_results(*path).environment;
    plan.ceilings = measured.ceilings;
    if (!sweep.settings.mem_limit_bytes && measured.memory_bytes > 0)
      plan.memory_bytes = measured.memory_bytes;
  }
  for (const std::size_t position : shard_positions(sweep.cases.size(), shard))
    plan.cases.push_back(std::move(sweep.cases[position]));
  write_output(render_plan(plan, format, stdout_terminal()));
  return ExitCode::kOk;
}

}  // namespace

Command plan_command() {
  const Option like{"like", Option::Arity::kOne, "FILE",
                    "Take the device's memory and ceilings from this result file [an H100's]"};
  return {.name = "plan",
          .summary = "List the cases of a sweep with FLOPs, bytes and expected OOMs; needs no GPU",
          .operands = spec_operand(),
          .options = with_sweep_options({format_option(kTextFormats), shard_option(), like}),
          .examples =
              "  attnbench plan core\n"
              "  attnbench plan memory --mem-limit 24GiB\n"
              "  attnbench plan --seq 1k..8k --causal both --format json",
          .run = plan};
}

}  // namespace attnbench
