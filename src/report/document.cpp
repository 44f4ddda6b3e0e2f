#include "report/document.hpp"

namespace attnbench {

std::vector<Cells> heading_rows(const Section& section) {
  Cells groups;
  Cells names;
  for (const Column& column : section.columns) {
    if (groups.empty() || groups.back().text != column.group)
      groups.push_back({.text = column.group, .span = 0});
    ++groups.back().span;
    names.push_back({column.name});
  }
  if (groups.size() == 1 && groups.front().text.empty()) return {names};
  return {groups, names};
}

std::string write_document(const Document& document, Format format, const Terminal& terminal) {
  return format == Format::kMarkdown ? write_markdown(document) : write_text(document, terminal);
}

}  // namespace attnbench
