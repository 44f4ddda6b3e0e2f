// How a paged case's keys are dealt out to the pages of its cache.
#pragma once

#include <cstdint>
#include <vector>

#include "spec/case.hpp"

namespace attnbench {

// The first and the last page of a cache hold no key.
inline constexpr std::int64_t kSparePages = 2;
// The host builds the table, which then takes 1 GiB.
inline constexpr std::int64_t kMostTableEntries = std::int64_t{1} << 28;

// The batch entries, or the packed sequences.
std::int64_t sequence_count(const Case& c);

struct TableShape {
  std::int64_t sequences;
  std::int64_t width;  // the pages of the longest
};

TableShape table_shape(const Case& c);

// With the spare ones. An upper bound for a packed case read from a result file.
std::int64_t cache_pages(const Case& c);

// Where a sequence's keys lie in an unpaged K: in one batch entry, from a token on. Needs a resolved case.
struct SequenceKeys {
  std::int64_t batch;
  KeyRange tokens;
};

SequenceKeys keys_of(const Case& c, std::int64_t sequence);

// The shuffled pages of a resolved case. They depend on nothing but its lengths and its page size.
class PagePool {
 public:
  explicit PagePool(const Case& c);

  // Dense [sequences, width]. Entries past a sequence's last page name page 0.
  const std::vector<std::int32_t>& table() const { return table_; }
  // The keys of each sequence, and those in each page.
  std::vector<std::int32_t> lengths() const;
  const std::vector<std::int32_t>& used() const { return used_; }

  // Where the cache holds a row of the unpaged K or V.
  RowId place(const RowId& key) const;

 private:
  const Case& case_;
  std::int64_t width_;
  std::vector<std::int32_t> table_;
  std::vector<std::int32_t> used_;
};

}  // namespace attnbench
