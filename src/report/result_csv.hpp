#pragma once

#include <string>

#include "report/view.hpp"

namespace attnbench {

// One record for each row. The columns are the same for every file, and empty where a row has no value.
std::string results_csv(const View& view);

}  // namespace attnbench
