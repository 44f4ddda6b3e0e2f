// A line for each pass through a model, which weighs its cases by their layer counts.
#pragma once

#include <optional>
#include <span>

#include "report/document.hpp"
#include "report/view.hpp"
#include "spec/json.hpp"

namespace attnbench {

// Each implementation's attention time, with a table for each kind of FP8. Nothing if no case is of a model.
Document model_time_tables(const View& view);

// For a plan: the FLOPs and the KV cache.
Document model_plan_tables(std::span<const PlannedCase> cases);
Json model_plan_json(std::span<const PlannedCase> cases);

}  // namespace attnbench
