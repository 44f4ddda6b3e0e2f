// Names and messages come from specs, plug-ins and result files. These keep them text in every format.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace attnbench {

// One line of valid UTF-8 that cannot steer a terminal. The others all start with this.
std::string one_line(std::string_view text);

// In characters.
std::size_t text_width(std::string_view utf8);

// One line, cut to about `most` characters.
std::string shortened(std::string_view text, std::size_t most);

// For HTML, SVG and XML, in an element or a quoted attribute.
std::string escape_xml(std::string_view text);

// For GitHub's Markdown, in a paragraph or a table cell.
std::string escape_markdown(std::string_view text);

// One record with its line end. A field that a spreadsheet would run as a formula gets a leading apostrophe.
std::string csv_line(std::span<const std::string> fields);

}  // namespace attnbench
