#include "run/data/several_datasets.hpp"

#include "dtrain/core/random.hpp"
#include "dtrain/run/config/request.hpp"
#include "support.hpp"

namespace dtrain::run {
namespace {

using PathList = std::vector<fs::path>;

Config config_with_weights(const std::string& weights) {
  return read_request(std::vector<std::string>{"--task", "regress", "--schedule.length", "1epoch",
                                               "--data.train", "a, b", "--data.weights", weights})
      .config;
}

TEST(DatasetList, CommasSeparatePathsThatNeedNotBeThere) {
  EXPECT_EQ(split_dataset_list("a,b c , /d/*.h5,,"), (PathList{"a", "b c", "/d/*.h5"}));
  EXPECT_EQ(split_dataset_list(","), PathList{","});
  EXPECT_TRUE(refuses([] { split_dataset_list("a, $DATA/b"); }, "'$DATA/b': variables are not expanded"));
}

TEST(DatasetList, AnyListOfPathsWithCommasOfTheirOwnIsReadBack) {
  const Scratch scratch;
  for (const char* folder : {"data", "data,v2", "a, b", "a, b/c,d"}) {
    fs::create_directory(scratch.path() / folder);
    for (const char* name : {"x,0.h5", "y-1.h5"}) std::ignore = scratch.file(fs::path(folder) / name, "");
  }
  const auto names = std::to_array({"data", "data,v2", "a, b", "a, b/c,d", "data/x,0.h5", "data/*.h5",
                                    "data,v2/*.h5", "data/y-[0,1].h5", "*/x,0.h5", "data/x,*.h5", "absent"});
  RandomGenerator random{RandomKey(0)};
  for (int trial = 0; trial < 300; ++trial) {
    PathList paths;
    std::string text;
    for (int64_t count = 1 + random.below(4); count > 0; --count) {
      if (!text.empty()) text += random.below(2) == 0 ? "," : ", ";
      text += paths.emplace_back(scratch.path() / names.at(random.below(std::ssize(names))));
    }
    ASSERT_EQ(split_dataset_list(text), paths);
  }
}

TEST(DataWeights, AreAboveZeroAndLimitedAndOnesAreTheDefault) {
  EXPECT_EQ(config_with_weights("0.25,1000").data.effective_weights(), (std::vector<double>{0.25, 1000}));
  EXPECT_EQ(config_with_weights("1, 1").ini(), config_with_weights("").ini());
  for (const char* weights : {"1, 0", "1, -2", "1, 1001", "1, 1e300"}) {
    EXPECT_TRUE(refuses([&] { config_with_weights(weights); }, "above 0 and at most 1000")) << weights;
  }
  for (const char* weights : {"1, nan", "1, inf", "1:3", "50%"}) {
    EXPECT_TRUE(refuses([&] { config_with_weights(weights); }, "data.weights")) << weights;
  }
  EXPECT_TRUE(refuses([] { check_weight_count(std::array{1.0}, {"a", "b"}); },
                      "has 1 number, but data.train has 2 datasets: a, b"));
}

TEST(DataWeights, AnEpochTooLongToHoldIsRefused) {
  DatasetInfo train{.parts = {{.histogram = {{1, 2'000'000'000}}}}};
  apply_weights(std::array{1.5}, train);
  EXPECT_EQ(train.histogram.at(1), 3'000'000'000);
  EXPECT_TRUE(refuses([&] { apply_weights(std::array{2.0}, train); }, "repeats samples 2,000,000,000 times"));
}

}  // namespace
}  // namespace dtrain::run
