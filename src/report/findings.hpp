#pragma once

#include <optional>

#include "report/document.hpp"
#include "report/view.hpp"

namespace attnbench {

// For each series and implementation: the length from which it beats the baseline, and the baseline's first
// OOM. Nothing if the view holds only the baseline and that never ran out of memory.
std::optional<Section> findings_table(const View& view);

}  // namespace attnbench
