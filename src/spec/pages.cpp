#include "spec/pages.hpp"

#include <algorithm>
#include <numeric>

#include "base/random.hpp"
#include "problem/stored_rows.hpp"
#include "spec/pattern.hpp"

namespace attnbench {
namespace {

std::int64_t pages_for(const Case& c, std::int64_t keys) {
  return (keys + c.page_size - 1) / c.page_size;
}

// The pages 1 to `count`. They never rise throughout, or the first entry of a table would say it all.
std::vector<std::int32_t> shuffled_pages(std::int64_t count) {
  std::vector<std::int32_t> pages(count);
  std::iota(pages.begin(), pages.end(), 1);
  Random random(count);
  for (std::int64_t i = count - 1; i > 0; --i) std::swap(pages[i], pages[random.below(i + 1)]);
  if (std::ranges::is_sorted(pages)) std::ranges::reverse(pages);
  return pages;
}

}  // namespace

std::int64_t sequence_count(const Case& c) {
  return c.pattern.sequences > 0 ? c.pattern.sequences : c.batch;
}

TableShape table_shape(const Case& c) {
  return {sequence_count(c), pages_for(c, c.pattern.sequences > 0 ? c.pattern.longest_keys : c.seq_kv)};
}

std::int64_t cache_pages(const Case& c) {
  const auto [sequences, width] = table_shape(c);
  if (c.pattern.sequences == 0) return kSparePages + sequences * width;
  if (!c.pattern.content)
    return kSparePages +
           std::min(sequences * width, (c.seq_kv + sequences * (c.page_size - 1)) / c.page_size);
  std::int64_t pages = kSparePages;
  for (std::int64_t i = 0; i < sequences; ++i) pages += pages_for(c, keys_of(c, i).tokens.size());
  return pages;
}

SequenceKeys keys_of(const Case& c, std::int64_t sequence) {
  if (is_packed(c)) return {0, sequences_of(c)[sequence].keys};
  return {sequence, {0, c.seq_kv}};
}

PagePool::PagePool(const Case& c)
    : case_(c), width_(table_shape(c).width), table_(sequence_count(c) * width_), used_(cache_pages(c)) {
  const std::vector<std::int32_t> pages = shuffled_pages(std::ssize(used_) - kSparePages);
  auto page = pages.begin();
  for (std::int64_t sequence = 0; sequence < sequence_count(c); ++sequence) {
    const std::int64_t keys = keys_of(c, sequence).tokens.size();
    for (std::int64_t entry = 0; entry < pages_for(c, keys); ++entry, ++page) {
      table_[sequence * width_ + entry] = *page;
      used_[*page] = static_cast<std::int32_t>(std::min(keys - entry * c.page_size, c.page_size));
    }
  }
}

std::vector<std::int32_t> PagePool::lengths() const {
  std::vector<std::int32_t> lengths(sequence_count(case_));
  for (std::int64_t i = 0; i < std::ssize(lengths); ++i)
    lengths[i] = static_cast<std::int32_t>(keys_of(case_, i).tokens.size());
  return lengths;
}

RowId PagePool::place(const RowId& key) const {
  const std::int64_t sequence = is_packed(case_) ? sequences_of(case_).index_of_key(key.token) : key.batch;
  return paged_row({table_.data(), width_, width_}, case_.page_size,
                   {sequence, key.head, key.token - keys_of(case_, sequence).tokens.begin});
}

}  // namespace attnbench
