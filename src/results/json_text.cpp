#include "results/json_text.hpp"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <system_error>
#include <vector>

#include "spec/input_error.hpp"

namespace attnbench {
namespace {

constexpr std::size_t kMostBytes = std::size_t{2} << 30;
constexpr std::size_t kChunkBytes = std::size_t{1} << 16;
constexpr std::size_t kMostDepth = 32;
constexpr int kMostKeys = 2048;
constexpr std::size_t kMostMessageBytes = 200;

// Every character outside ASCII becomes a JSON escape, which leaves surrogate pairs to the JSON parser.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  text.reserve(bytes.size() / 2);
  for (std::size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const unsigned first = static_cast<unsigned char>(bytes[i]);
    const unsigned second = static_cast<unsigned char>(bytes[i + 1]);
    const unsigned unit = big_endian ? first << 8U | second : second << 8U | first;
    if (unit < 0x80) {
      text += static_cast<char>(unit);
    } else if (i > 0 || unit != 0xFEFF) {
      text += fmt::format("\\u{:04x}", unit);
    }
  }
  return text;
}

void require_object(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) throw InputError("the file is empty");
  if (text.starts_with("version https://git-lfs")) throw InputError("a Git LFS pointer; run `git lfs pull`");
  if (text[start] != '{')
    throw InputError("not a result file, which is the JSON object that `run -o` writes");
}

// The JSON library copies nested values by recursion and finds keys by a linear search.
void require_bounded_shape(std::string_view text) {
  std::vector<int> keys_by_depth;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      keys_by_depth.push_back(0);
      if (keys_by_depth.size() > kMostDepth) throw InputError("nested too deeply to be a result file");
    } else if (keys_by_depth.empty()) {
      continue;
    } else if (c == '}' || c == ']') {
      keys_by_depth.pop_back();
    } else if (c == ':' && ++keys_by_depth.back() > kMostKeys) {
      throw InputError("an object has too many keys for a result file");
    }
  }
}

// Drops the library's "[json.exception...] " tag, and its echo of the input, which may be huge or binary.
std::string_view cause_of(const Json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find(' ') + 1);
  return message.substr(0, std::min(message.find("; last read"), kMostMessageBytes));
}

Json parse_utf8(std::string_view text) {
  require_object(text);
  require_bounded_shape(text);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size()) {
      throw InputError(fmt::format("truncated: the JSON stops short after {} bytes", text.size()));
    }
    throw InputError(fmt::format("malformed JSON: {}", cause_of(error)));
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("malformed JSON: {}", cause_of(error)));
  }
}

[[noreturn]] void fail_to_read(const std::filesystem::path& path, std::string_view cause) {
  throw InputError(fmt::format("cannot read {}: {}", path.string(), cause));
}

}  // namespace

std::string read_bytes(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail_to_read(path, std::generic_category().message(errno));
  std::string bytes;
  std::array<char, kChunkBytes> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    bytes.append(chunk.data(), count);
    if (bytes.size() > kMostBytes) fail_to_read(path, "it is larger than 2 GiB");
    // The start of a foreign file is enough to refuse it, however long it is.
    if (bytes.size() == count && bytes.find('{') == std::string::npos) break;
  }
  if (std::ferror(file.get()) != 0) fail_to_read(path, std::generic_category().message(errno));
  return bytes;
}

Json parse_json_object(std::string_view bytes) {
  const bool has_two = bytes.size() >= 2;
  const bool big_endian = bytes.starts_with("\xFE\xFF") || (has_two && bytes[0] == '\0');
  const bool little_endian = bytes.starts_with("\xFF\xFE") || (has_two && bytes[1] == '\0');
  if (big_endian || little_endian) return parse_utf8(from_utf16(bytes, big_endian));
  return parse_utf8(bytes);
}

}  // namespace attnbench
