#include "spec/label.hpp"

#include <gtest/gtest.h>

#include <cstddef>
#include <future>
#include <latch>
#include <string>
#include <vector>

namespace attnbench {
namespace {

// `diff` reads two files at once, and pairs their rows by these labels.
TEST(Label, ThreadsThatInternTheSameTextsAgree) {
  constexpr std::size_t kTexts = 100'000;
  const auto text = [](std::size_t i) { return "shared " + std::to_string(i); };
  std::latch start(2);
  const auto intern_all = [&] {
    std::vector<Label> labels;
    labels.reserve(kTexts);
    start.arrive_and_wait();
    for (std::size_t i = 0; i < kTexts; ++i) {
      labels.push_back(intern(text(i)));
      EXPECT_EQ(to_string(labels.back()), text(i));
    }
    return labels;
  };
  std::future<std::vector<Label>> other = std::async(std::launch::async, intern_all);
  const std::vector<Label> own = intern_all();
  EXPECT_EQ(own, other.get());
}

}  // namespace
}  // namespace attnbench
