// Arguments that are refused before any data is opened. test_refusals.py shows how such a refusal reaches the
// user of a launch.
#include "dtrain/run/config/request.hpp"

#include "support.hpp"

namespace dtrain::run {
namespace {

using Words = std::vector<std::string>;

/// Each test works in an empty folder. Reading the arguments must write nothing there.
class Arguments : public testing::Test {
 protected:
  void SetUp() override { fs::current_path(folder_.path()); }
  void TearDown() override {
    EXPECT_TRUE(fs::is_empty(folder_.path()));
    fs::current_path(earlier_);
  }

  /// Sets the arguments that the later ones follow, which must be right by themselves.
  void begin_with(const std::string& task, const Words& more) {
    first_ = {"--task", task, "--data.train", "data", "--schedule.length", "2epochs"};
    first_.insert(first_.end(), more.begin(), more.end());
    EXPECT_EQ(read_request(first_).config.task, task);
  }

  [[nodiscard]] testing::AssertionResult refused(const Words& later, std::string_view message) const {
    Words arguments = first_;
    arguments.insert(arguments.end(), later.begin(), later.end());
    return refuses([&] { read_request(arguments); }, message);
  }

 private:
  Scratch folder_;
  fs::path earlier_ = fs::current_path();
  Words first_;
};

TEST_F(Arguments, AWrongKeyOrValueIsNamedWithTheRemedy) {
  EXPECT_TRUE(refused({"--optim.rl", "1"}, "Did you mean --optim.lr?"));
  EXPECT_TRUE(refused({"--optim.lr", "fast"}, "--optim.lr cannot be 'fast'"));
  EXPECT_TRUE(refused({"--schedule.length", "10"}, "as in 10epochs"));
  EXPECT_TRUE(refused({"--schedule.length", "30min"}, "use run.stop_after"));
  EXPECT_TRUE(refused({"--run.dir", "$SCRATCH/a"}, "variables are not expanded"));
  EXPECT_TRUE(refused({"--run.time_margin", "3steps"}, "write a time"));
  EXPECT_TRUE(refused({"--optim.groups", "output lr = 1"}, "no spaces round the ="));
}

TEST_F(Arguments, AConfigMustBeAFileAndFollowItsFlag) {
  EXPECT_TRUE(refused({"--config", "nowhere.ini"}, "cannot read nowhere.ini"));
  EXPECT_TRUE(refused({"--config", "."}, "is a folder"));
  EXPECT_TRUE(refused({"g2p.ini"}, "--config FILE"));
}

TEST_F(Arguments, WhatDoesNotFitTheDefaultRecipeIsRefused) {
  EXPECT_TRUE(refused({"--batch.size", "32"}, "Give --scale.reference_batch too"));
  EXPECT_TRUE(refused({"--model.heads", "5"}, "not a multiple of model.heads"));
  EXPECT_TRUE(refused({"--model.name", "cnn"}, "choose from transformer"));
  EXPECT_TRUE(refused({"--valid.metric", "f1"}, "choose from accuracy, bleu, chrf, loss"));
  EXPECT_TRUE(refused({"--task", "classify"}, "data.train is not set"));
  EXPECT_TRUE(refused({"--augment.flip", "true"}, "need images"));
}

TEST_F(Arguments, WhatDoesNotFitSpeechIsRefused) {
  begin_with("ctc", {"--batch.seconds", "2", "--bucket.count", "3"});
  EXPECT_TRUE(refused({"--bucket.edges", "20, 10"}, "each longer than the one before"));
  EXPECT_TRUE(refused({"--bucket.edges", "best"}, "optimal, exponential and quantile"));
  EXPECT_TRUE(refused({"--model.kernel", "32"}, "Give 31 or 33"));
  EXPECT_TRUE(refused({"--model.tie", "all"}, "model.tie is for transformer"));
  EXPECT_TRUE(refused({"--loss.label_smoothing", "0.1"}, "for classify, seq2seq and lm"));
  EXPECT_TRUE(refused({"--valid.sets", "data/news"}, "news=data/news"));
}

TEST_F(Arguments, WhatDoesNotFitTextIsRefused) {
  begin_with("seq2seq", {"--batch.tokens", "100"});
  EXPECT_TRUE(refused({"--batch.seconds", "5"}, "batch.seconds is for audio"));
  EXPECT_TRUE(refused({"--augment.time_masks", "1"}, "are for audio"));
}

TEST_F(Arguments, WhatDoesNotFitAClassifierIsRefused) {
  begin_with("classify", {"--model.name", "cnn", "--batch.size", "12"});
  EXPECT_TRUE(refused({"--bucket.max_length", "5"}, "are for sequences"));
  EXPECT_TRUE(refused({"--augment.mosaic", "1"}, "are for detect"));
}

TEST_F(Arguments, WhatDoesNotFitADetectorIsRefused) {
  begin_with("detect", {"--image.size", "64", "--batch.size", "4", "--augment.mosaic", "1"});
  EXPECT_TRUE(refused({"--augment.area", "0.5"}, "would cut objects off"));
  EXPECT_TRUE(refused({"--batch.tokens", "100"}, "batch.tokens is for sequences"));
  EXPECT_TRUE(refused({"--augment.mosaic_off", "1min"}, "write epochs or steps"));
  EXPECT_TRUE(refused({"--image.mean", "0.5"}, "do not apply to task detect"));
  EXPECT_TRUE(refused({"--valid.metric", "mask_map"}, "yolo has no masks"));
  EXPECT_TRUE(refused({"--augment.mixup", "2"}, "it is the share of images that are blended"));
}

TEST_F(Arguments, WhatWouldDoNothingToAUsersModelIsRefused) {
  begin_with("classify", {"--model.file", "model.pt", "--batch.size", "8"});
  EXPECT_TRUE(refused({"--model.width", "8"}, "model.file is a whole model"));
  EXPECT_TRUE(refused({"--model.lora_rank", "4"}, "need model.lora"));
  EXPECT_TRUE(refused({"--data.fields", "input"}, "data.fields is for script"));
}

TEST_F(Arguments, ExactSumsCannotBeSentInBf16) {
  begin_with("regress", {"--run.reproducible", "true"});
  EXPECT_TRUE(refused({"--reduce.precision", "bf16"}, "Give only one"));
}

}  // namespace
}  // namespace dtrain::run
