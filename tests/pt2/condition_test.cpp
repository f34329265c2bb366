#include "dtrain/pt2/condition.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "dtrain/core/random.hpp"

namespace dtrain::pt2 {
namespace {

TEST(IntegerOperations, DivideAndTakeRemaindersAsPythonDoes) {
  RandomGenerator random(RandomKey(1));
  for (int round = 0; round < 2000; ++round) {
    const int64_t a = random.below(201) - 100;
    const int64_t b = (random.below(20) + 1) * (round % 2 == 0 ? 1 : -1);
    const int64_t quotient = std::llround(std::floor(static_cast<double>(a) / static_cast<double>(b)));
    EXPECT_EQ(integer_operation("floordiv", a, b), quotient);
    EXPECT_EQ(integer_operation("mod", a, b), a - (quotient * b));
  }
}

TEST(IntegerOperations, HaveNoResultForAnOverflowADivisionByZeroOrAnUnknownName) {
  EXPECT_EQ(integer_operation("pow", 3, 4), 81);
  EXPECT_FALSE(integer_operation("pow", 3, 40));
  EXPECT_FALSE(integer_operation("add", INT64_MAX, 1));
  EXPECT_FALSE(integer_operation("floordiv", INT64_MIN, -1));
  EXPECT_FALSE(integer_operation("mod", 1, 0));
  EXPECT_FALSE(integer_operation("system", 1, 1));
}

TEST(Condition, HoldsForTheShapesThatItsFormulaAllowsAndNeverIfThatIsMalformed) {
  const Condition::Axis height{.argument = 1, .axis = 2};
  const Condition is_even{.formula = {height, 2, "mod", 0, "eq"}};
  for (int64_t size = 1; size < 9; ++size) {
    const std::vector<std::vector<int64_t>> shapes = {{3}, {3, 5, size}};
    EXPECT_EQ(is_even.holds(shapes), size % 2 == 0);
  }
  const std::vector<std::vector<int64_t>> too_few = {{3}, {3, 4}};
  EXPECT_FALSE(is_even.holds(too_few));
  EXPECT_FALSE((Condition{.formula = {1, "eq"}}).holds(too_few));
  EXPECT_FALSE((Condition{.formula = {1, 1}}).holds(too_few));
}

}  // namespace
}  // namespace dtrain::pt2
