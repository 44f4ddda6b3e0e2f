#include <gtest/gtest.h>

#include <climits>

#include "geometry/basics.hpp"
#include "random_mask.hpp"

namespace attnbench::kernels {
namespace {

// The multiplier's error grows with the dividend, and shows first just below a multiple.
void check_division(int value, Dice& dice) {
  const Divisor divisor(value);
  const int last_multiple = INT_MAX / value * value;
  ASSERT_EQ(divisor.value(), value);
  for (const int n :
       {0, 1, value - 1, value, last_multiple - 1, last_multiple, INT_MAX, dice.between(0, INT_MAX)}) {
    ASSERT_EQ(divisor.quotient(n), n / value) << n << " / " << value;
    ASSERT_EQ(divisor.remainder(n), n % value) << n << " % " << value;
  }
}

TEST(Divisor, DividesBySmallAndRandomNumbers) {
  Dice dice(1);
  for (int value = 1; value <= 5000; ++value) {
    ASSERT_NO_FATAL_FAILURE(check_division(value, dice));
    ASSERT_NO_FATAL_FAILURE(check_division(dice.between(1, INT_MAX >> value % 20), dice));
  }
}

TEST(Divisor, DividesByNumbersAroundPowersOfTwo) {
  Dice dice(2);
  for (int bit = 1; bit <= 30; ++bit) {
    for (const int step : {-1, 0, 1}) check_division((1 << bit) + step, dice);
  }
  check_division(INT_MAX, dice);
}

TEST(Divisor, IsOneByDefault) {
  EXPECT_EQ(Divisor().quotient(INT_MAX), INT_MAX);
  EXPECT_EQ(Divisor().remainder(INT_MAX), 0);
}

}  // namespace
}  // namespace attnbench::kernels
