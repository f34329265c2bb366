#include "dtrain/core/random.hpp"
#include "dtrain/optim/optimizer.hpp"
#include "support.hpp"

namespace dtrain::optim {
namespace {

TEST(Groups, ReadWhatTheyWrite) {
  RandomGenerator random{RandomKey(1)};
  for (int i = 0; i < 200; ++i) {
    std::vector<ParameterGroup> groups(random.below(4));
    for (ParameterGroup& group : groups) {
      for (int64_t n = random.below(3); n >= 0; --n) group.patterns.push_back(fmt::format("layer{}.*", n));
      const int64_t given = random.below(3);
      if (given != 0) group.lr = std::pow(random.uniform(), 20);
      if (given != 1) group.weight_decay = random.uniform();
    }
    const std::vector<ParameterGroup> read = parse_groups(format_groups(groups));
    ASSERT_EQ(read.size(), groups.size());
    for (size_t g = 0; g < groups.size(); ++g) {
      EXPECT_EQ(read[g].patterns, groups[g].patterns);
      EXPECT_EQ(read[g].lr, groups[g].lr);
      EXPECT_EQ(read[g].weight_decay, groups[g].weight_decay);
    }
  }
}

TEST(Groups, RefuseWhatIsNotOne) {
  for (const char* text : {"fc", "lr=1", "fc lr = 1", "fc lr=-1", "fc rate=1", "fc lr=1 conv1 lr=2",
                           "fc lr=0,5", "conv1, fc lr=1", "fc lr=nan", "fc lr=1 lr=2", "fc lr"}) {
    EXPECT_TRUE(refuses([&] { parse_groups(text); }, "write each group")) << text;
  }
}

}  // namespace
}  // namespace dtrain::optim
