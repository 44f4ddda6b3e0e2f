#include "report/escape.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

namespace attnbench {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

struct Decoded {
  char32_t code = 0;  // 0 for an invalid sequence
  std::size_t size = 1;
};

Decoded decode_utf8(std::string_view text) {
  static constexpr std::array<char32_t, 5> kLeastBySize = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text.front());
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  if (size == 0) return {lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return {};
  char32_t code = lead & (0x7FU >> size);
  for (const char c : text.substr(1, size - 1)) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::countl_one(byte) != 1) return {};
    code = code << 6U | (byte & 0x3FU);
  }
  return code < kLeastBySize.at(size) ? Decoded{} : Decoded{code, size};
}

// Not controls, surrogates or what else XML forbids, nor the marks that reorder the text around them.
bool is_printable(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  return code >= 0x20 && code <= 0x10FFFF && !within(0x7F, 0x9F) && !within(0x2028, 0x202E) &&
         !within(0x2066, 0x2069) && !within(0xD800, 0xDFFF) && !within(0xFFFE, 0xFFFF);
}

bool is_word_character(std::string_view text, std::size_t index) {
  return index < text.size() && std::isalnum(static_cast<unsigned char>(text[index])) != 0;
}

// Only where it would mean something, so that the source stays readable: head_dim keeps its underscore.
bool is_markdown_syntax(std::string_view text, std::size_t index) {
  const char c = text[index];
  if (c == '_')
    return index == 0 || !is_word_character(text, index - 1) || !is_word_character(text, index + 1);
  if (c == ':') return text.substr(index).starts_with("://");
  if (c == '.') return text.substr(0, index).ends_with("www");
  return std::string_view("\\`*[]|~$#").find(c) != std::string_view::npos;
}

std::string_view entity_for(char c) {
  if (c == '<') return "&lt;";
  if (c == '>') return "&gt;";
  return c == '&' ? "&amp;" : "";
}

bool is_formula(std::string_view field) {
  const std::size_t start = field.find_first_not_of(' ');
  return start != std::string_view::npos &&
         std::string_view("=+-@").find(field[start]) != std::string_view::npos;
}

void append_csv_field(std::string& line, std::string field) {
  if (is_formula(field)) field.insert(0, 1, '\'');
  // Spreadsheets in many locales split at semicolons.
  if (field.find_first_of(",;\"") == std::string::npos) {
    line += field;
    return;
  }
  line += '"';
  for (const char c : field) line.append(c == '"' ? 2 : 1, c);
  line += '"';
}

}  // namespace

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const auto [code, size] = decode_utf8(text);
    if (code == '\n' || code == '\r' || code == '\t') {
      result += ' ';
    } else {
      result += is_printable(code) ? text.substr(0, size) : kReplacement;
    }
    text.remove_prefix(size);
  }
  return result;
}

std::string escape_xml(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    const std::string_view entity = c == '"' ? "&quot;" : entity_for(c);
    result += entity.empty() ? std::string_view(&c, 1) : entity;
  }
  return result;
}

std::string escape_markdown(std::string_view text) {
  const std::string line = printable(text);
  std::string result;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (is_markdown_syntax(line, i)) result += '\\';
    const std::string_view entity = entity_for(line[i]);
    result += entity.empty() ? std::string_view(&line[i], 1) : entity;
  }
  return result;
}

std::string csv_line(std::span<const std::string> fields) {
  std::string line;
  for (const std::string& field : fields) {
    if (&field != fields.data()) line += ',';
    append_csv_field(line, printable(field));
  }
  return line + '\n';
}

}  // namespace attnbench
