#pragma once

#include <optional>
#include <string>

#include "report/document.hpp"
#include "report/view.hpp"

namespace attnbench {

// Each implementation's geometric mean over the cases where it and the baseline have a time.

// One line for a sheet, or nothing if it has no speed-up.
std::optional<std::string> mean_speedup_note(const View& view, const Sheet& sheet);

// A table for the whole view, with each implementation's lowest and highest. Nothing for a single case.
std::optional<Section> mean_speedup_table(const View& view);

}  // namespace attnbench
