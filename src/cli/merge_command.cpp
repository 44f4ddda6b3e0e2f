#include <limits>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/format_option.hpp"
#include "cli/stored_results.hpp"
#include "results/merge.hpp"

namespace attnbench {
namespace {

ExitCode merge(const Arguments& arguments) {
  const Destination destination = read_destination(arguments, std::array{Format::kJson});
  std::vector<NamedFile> parts;
  for (ResultFile& file : read_operands(arguments))
    parts.push_back({arguments.operands[parts.size()], std::move(file)});
  const ResultFile merged = merge_shards(std::move(parts));
  write_output(serialize_results(merged), destination.path);
  for (const std::string& warning : merged.warnings) print_notice(warning);
  if (!merged.complete) print_notice("the merged file is marked incomplete");
  return ExitCode::kOk;
}

}  // namespace

Command merge_command() {
  return {.name = "merge",
          .summary = "Join the shards of one sweep into one result file; needs no GPU",
          .operands = {"FILE", "Result files from `run --shard I/N`", 1,
                       std::numeric_limits<std::int16_t>::max()},
          .options = {output_option("Write the merged results to FILE instead of stdout")},
          .examples = "  attnbench merge shard-*.json -o results.json",
          .run = merge};
}

}  // namespace attnbench
