// The sections that `run` prints, and that `report` starts from.
#pragma once

#include "report/document.hpp"
#include "report/result_table.hpp"
#include "report/view.hpp"

namespace attnbench {

// A sheet's times with their mean speed-ups, then its stages if they were timed.
Document sheet_sections(const View& view, const Sheet& sheet, Arrangement arrangement);

// What is missing from the file, if anything.
std::vector<std::string> coverage_notes(const ResultFile& file);

Document run_document(const View& view, Format format, const Terminal& terminal);

}  // namespace attnbench
