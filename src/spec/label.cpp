#include "spec/label.hpp"

#include <fmt/format.h>

#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>

namespace attnbench {
namespace {

constexpr std::size_t kHashDigits = 12;

struct Pool {
  std::mutex mutex;
  std::deque<std::string> texts = {"none"};  // a deque never moves its elements
  std::unordered_map<std::string_view, Label> labels = {{"none", Label::kNone}};
};

Pool& pool() {
  static Pool all;
  return all;
}

}  // namespace

Label intern(std::string_view text) {
  Pool& all = pool();
  const std::scoped_lock lock(all.mutex);
  if (const auto found = all.labels.find(text); found != all.labels.end()) return found->second;
  const auto label = static_cast<Label>(all.texts.size());
  all.labels.emplace(all.texts.emplace_back(text), label);
  return label;
}

std::string_view to_string(Label label) {
  Pool& all = pool();
  const std::scoped_lock lock(all.mutex);
  return all.texts.at(static_cast<std::size_t>(label));
}

Label make_digest(std::string_view gist, std::uint64_t hash) {
  return intern(fmt::format("{}@{:0{}x}", gist, hash >> (64 - 4 * kHashDigits), kHashDigits));
}

bool is_digest(std::string_view text) {
  const std::size_t mark = text.find_last_not_of("0123456789abcdef");
  return mark != std::string_view::npos && text[mark] == '@' && text.size() - mark == kHashDigits + 1;
}

Label gist_of(Label label) {
  const std::string_view text = to_string(label);
  return is_digest(text) ? intern(text.substr(0, text.size() - kHashDigits - 1)) : label;
}

}  // namespace attnbench
