#include "spec/pages.hpp"

#include <algorithm>

#include "spec/spec_helpers.hpp"

namespace attnbench {
namespace {

TEST(PagePool, DealsOutEveryPageButTheSpareOnes) {
  const Case c = only_case("{lengths: 5+0+8+1, page_size: 4}");
  const PagePool pool(c);
  EXPECT_THAT(pool.lengths(), ::testing::ElementsAre(5, 0, 8, 1));
  EXPECT_THAT(pool.table(), ::testing::UnorderedElementsAre(0, 0, 0, 1, 2, 3, 4, 5));
  EXPECT_THAT(pool.used(), ::testing::UnorderedElementsAre(0, 0, 4, 1, 4, 4, 1));
  EXPECT_EQ(pool.used().front() + pool.used().back(), 0);
  const RowId last_of_third = pool.place({0, 7, 12});
  EXPECT_EQ(last_of_third.batch, pool.table().at(2 * 2 + 1));
  EXPECT_EQ(last_of_third.head, 7);
  EXPECT_EQ(last_of_third.token, 3);
}

TEST(PagePool, IsNeverInOrder) {
  for (std::int64_t pages = 2; pages < 40; ++pages) {
    const Case c = {{.seq_kv = pages, .page_size = 1}};
    EXPECT_FALSE(std::ranges::is_sorted(PagePool(c).table())) << pages;
  }
}

TEST(CachePages, AreBoundedWithoutTheLengths) {
  Case c = only_case("{requests: 3q1s17_q1s100, page_size: 16}");
  EXPECT_EQ(cache_pages(c), 3 * 2 + 7 + kSparePages);
  c.pattern.content.reset();
  EXPECT_EQ(cache_pages(c), (151 + 4 * 15) / 16 + kSparePages);
}

}  // namespace
}  // namespace attnbench
