// What `run` and `plan` print. Both take the formats table, md, csv and json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/format.hpp"
#include "results/result_file.hpp"

namespace attnbench {

std::string render_results(const ResultFile& file, Format format, const Terminal& terminal);

struct SweepPlan {
  std::string name{};
  std::vector<std::string> impls{};
  std::vector<PlannedCase> cases{};
  // `mem_limit`, if there is one. Without it, OOMs are expected on an 80 GiB card, and the output says so.
  std::optional<std::int64_t> memory_bytes{};
  // From a stored run. Without them a plan for CUDA assumes an H100's, and says so.
  Ceilings ceilings{};
  DeviceKind device_kind = DeviceKind::kCuda;
};

std::string render_plan(const SweepPlan& plan, Format format, const Terminal& terminal);

}  // namespace attnbench
