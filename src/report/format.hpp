#pragma once

#include <cstdint>

namespace attnbench {

enum class Format : std::uint8_t { kTable, kMarkdown, kCsv, kJson, kHtml, kSvg, kJunit };

// How `Format::kTable` is drawn; the other formats ignore it.
struct Terminal {
  bool colour = false;
  int width = 120;  // a table that would be wider stacks its implementations instead
};

}  // namespace attnbench
