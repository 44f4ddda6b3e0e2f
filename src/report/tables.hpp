// The sections that `run` prints and that `report` adds to them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/axis_columns.hpp"
#include "report/document.hpp"
#include "report/view.hpp"

namespace attnbench {

enum class Arrangement : std::uint8_t {
  kSideBySide,           // a line for each case
  kStackedWithVariants,  // a line for each case and implementation, naming the kernel that ran
  kStacked,
};

// For a page in a laptop's browser.
Arrangement page_arrangement(const View& view);

// Explains the columns, and the marks that the view uses.
Section result_legend(const View& view);

// Why a row has no time, or why its time needs care.
std::vector<std::string> remarks_on(const Reading& reading);

// "ok", "OOM", "n/s" or a failure's name.
Cell status_cell(const Outcome& outcome);

// What sums up several tables has a section for each kind of FP8, and one for the other dtypes.
using SectionMaker = std::optional<Section> (*)(const View&, const PrecisionGroup&);
Document section_for_each_precision(const View& view, SectionMaker make_section);

// Each implementation's geometric mean over the cases where it and the baseline have a time.
// One line for a table, or nothing if it has no speed-up.
std::optional<std::string> mean_speedup_note(const View& view, const Table& table);

// A table for the whole view, with each implementation's lowest and highest, the cases that its mean lacks,
// and a mean over the cases that all share. Nothing for a single case.
Document mean_speedup_tables(const View& view);

// A line for each implementation that was wrong, crashed or timed out, up to a few.
std::vector<std::string> failure_notes(const View& view);

// After `run --random`: each implementation's failures and lowest speed-ups, with the flags that repeat them.
Document worst_case_sections(const View& view);

// The stages that `run --breakdown` timed, if any.
std::optional<Section> breakdown_table(const Table& table);

// The IO model beside the measurement.
Section io_table(const View& view, const Table& table);

// What the IO model assumes.
std::string io_model_note();

// For each series and implementation: the length from which it beats the baseline, and the baseline's first
// OOM. Nothing if the view holds only the baseline and that never ran out of memory.
Document findings_tables(const View& view);

// A table's times with their mean speed-ups, the GB/s of its cases that are bound by memory, then its stages
// if they were timed.
Document table_sections(const View& view, const Table& table, Arrangement arrangement);

// How many times are far above the GEMM ceiling. Empty if none is.
std::string implausibility_note(const View& view);

// What is missing from the file, if anything.
std::vector<std::string> coverage_notes(const ResultFile& file);

Document run_document(const View& view, Format format, const Terminal& terminal);

}  // namespace attnbench
