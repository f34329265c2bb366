#include "dtrain/core/patterns.hpp"

#include "dtrain/core/random.hpp"
#include "dtrain/core/text.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

TEST(Patterns, TakeAModuleWholeAndNotItsNamesakes) {
  EXPECT_TRUE(matches_pattern("layer1", "layer1.0.bn1.weight"));
  EXPECT_TRUE(matches_pattern("layer1.", "layer1.0.bn1.weight"));
  EXPECT_TRUE(matches_pattern("*.bn?", "layer1.0.bn1.weight"));
  EXPECT_TRUE(matches_pattern("layer[12]", "layer2.weight"));
  EXPECT_FALSE(matches_pattern("layer1", "layer10.weight"));
  EXPECT_FALSE(matches_pattern("bn1", "layer1.0.bn1.weight"));
}

TEST(Patterns, WithoutWildcardsMatchWhenTheirPartsBeginTheName) {
  RandomGenerator random{RandomKey(1)};
  const auto draw = [&] {
    std::vector<std::string> parts(1 + random.below(3));
    for (std::string& part : parts) part = std::string(1 + random.below(2), '1');
    return parts;
  };
  for (int i = 0; i < 500; ++i) {
    const std::vector<std::string> pattern = draw();
    const std::vector<std::string> name = draw();
    EXPECT_EQ(matches_pattern(join(pattern, "."), join(name, ".")),
              std::ranges::mismatch(pattern, name).in1 == pattern.end());
  }
}

TEST(Patterns, ThatMatchNothingAreRefusedWithTheModules) {
  const std::vector<std::string> names = {"conv1.weight", "fc.weight", "fc.bias"};
  const std::vector<std::string> patterns = {"fc", "head"};
  EXPECT_TRUE(refuses([&] { check_patterns("model.freeze", patterns, names); }, "'head' matches nothing"));
}

}  // namespace
}  // namespace dtrain
