// The tables that explain a sheet's times.
#pragma once

#include <optional>
#include <string>

#include "report/document.hpp"
#include "report/view.hpp"

namespace attnbench {

// The stages that `run --breakdown` timed, if any.
std::optional<Section> breakdown_table(const Sheet& sheet);

// The IO model beside the measurement.
Section io_table(const View& view, const Sheet& sheet);

// What the IO model assumes.
std::string io_model_note();

}  // namespace attnbench
