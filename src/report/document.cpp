#include "report/document.hpp"

namespace attnbench {

std::vector<ColumnGroup> column_groups(const Section& section) {
  std::vector<ColumnGroup> groups;
  for (std::size_t i = 0; i < section.columns.size(); ++i) {
    if (i == 0 || section.columns[i].group != section.columns[i - 1].group) groups.push_back({.first = i});
    ++groups.back().count;
  }
  return groups;
}

std::string write_document(const Document& document, Format format, const Terminal& terminal) {
  return format == Format::kMarkdown ? write_markdown(document) : write_text(document, terminal);
}

}  // namespace attnbench
