#include "dtrain/core/random.hpp"
#include "dtrain/metrics/detection_scores.hpp"
#include "support.hpp"

namespace dtrain::metrics {
namespace {

using MatrixCells = std::vector<ConfusionMatrix::Cell>;

Box square_at(double left) { return {.left = left, .width = 10, .height = 10}; }

MatrixCells summed_confusion(const std::vector<coco::GroundTruth>& truths,
                             const std::vector<Detection>& found) {
  ConfusionMatrix matrix;
  for (const auto& cell : confusion_of({.truths = truths}, found, 0.25)) matrix.add(cell);
  return matrix.cells();
}

TEST(ConfusionMatrix, IsTheSameHoweverItsSamplesAreSplitAndOrdered) {
  constexpr int64_t kLastLabel = (1 << 24) - 1;
  RandomGenerator random{RandomKey(7)};
  std::map<std::pair<int64_t, int64_t>, int64_t> expected;
  std::array<ConfusionMatrix, 3> ranks;
  for (int i = 0; i < 500; ++i) {
    const int64_t truth = i % 50 == 0 ? kLastLabel : random.below(9) - 1;
    const int64_t predicted = i % 70 == 0 ? kLastLabel : random.below(9) - 1;
    ++expected[{truth, predicted}];
    ranks.at(random.below(3)).add({.truth = truth, .predicted = predicted, .count = 1});
  }
  MatrixCells cells;
  for (const auto& [place, count] : expected) cells.push_back({place.first, place.second, count});
  EXPECT_EQ(ConfusionMatrix(ranks[2].take() + ranks[0].take() + ranks[1].take()).cells(), cells);
  EXPECT_EQ(ranks[0].take(), "");
}

TEST(ClassResults, DropOnlyTheRarestConfusionsAndKeepEveryClassesSums) {
  constexpr int64_t kClasses = 502;
  ConfusionMatrix matrix;
  for (int64_t i = 0; i < kClasses * kClasses; ++i) {
    matrix.add({.truth = i / kClasses, .predicted = i % kClasses, .count = i % kClasses == 500 ? 3 : 1});
  }
  const ClassResults results = ClassResults::of(matrix, {});
  EXPECT_EQ(results.cells_left_out, (502 * 501) - 250'000);
  EXPECT_EQ(std::ranges::count(results.confusion, 3, &ConfusionMatrix::Cell::count), kClasses);
  EXPECT_EQ(results.confusion.back(), (ConfusionMatrix::Cell{501, 501, 1}));
  EXPECT_EQ(results.classes.back().count, 504);
  EXPECT_EQ(results.classes.back().predicted, 502);
}

TEST(ClassResults, ReadTheirOwnJsonAndRefuseAnyOther) {
  ConfusionMatrix matrix;
  for (const auto& cell : MatrixCells{{0, 0, 2}, {0, 4, 1}, {kNoClass, 4, 5}}) matrix.add(cell);
  const std::vector<std::string> names = {"cat"};
  const Json json =
      parse_json(to_json_line(DetectionNotes{.confusion = matrix}.by_class(0.25, names).to_json()));
  EXPECT_EQ(json["classes"][1],
            Json::parse(R"({"label": 4, "name": "4", "count": 0, "predicted": 6, "hits": 0,
                                                "ap": null, "ap50": null, "recall": null, "precision": 0.0})"));
  EXPECT_EQ(ClassResults::from_json(json).to_json().dump(), json.dump());
  const std::vector<std::pair<std::string, Json>> damages = {
      {"/confusion/0/1", 3},      {"/confusion/0/2", -1}, {"/confusion/0", 7},    {"/classes/1/label", 0},
      {"/classes/0/count", 1e30}, {"/classes/0/ap", 1.5}, {"/classes/0/name", 1}, {"/scores", Json::array()},
      {"/scores/0", "other"},     {"/min_score", "high"}, {"/classes", "none"},   {"", nullptr}};
  for (const auto& [place, value] : damages) {
    Json damaged = json;
    damaged[Json::json_pointer(place)] = value;
    EXPECT_THROW(ClassResults::from_json(damaged), InputError) << place;
  }
}

TEST(DetectionConfusion, AWrongClassIsAConfusionAndWhatIsLeftIsBackground) {
  EXPECT_EQ(summed_confusion({{.box = square_at(0), .label = 0}, {.box = square_at(50), .label = 1}},
                             {{square_at(1), 2, 0.9}, {square_at(55), 1, 0.8}, {square_at(50), 1, 0.2}}),
            (MatrixCells{{kNoClass, 1, 1}, {0, 2, 1}, {1, kNoClass, 1}}));
}

TEST(DetectionConfusion, TheRightClassTakesAnObjectBeforeABetterBoxOfAnother) {
  EXPECT_EQ(summed_confusion({{.box = square_at(0), .label = 0}},
                             {{square_at(0), 1, 0.9}, {square_at(2), 0, 0.5}, {square_at(0), 0, 0.4}}),
            (MatrixCells{{kNoClass, 0, 1}, {kNoClass, 1, 1}, {0, 0, 1}}));
}

TEST(DetectionConfusion, CrowdsAndDifficultObjectsExcuseOnlyBoxesOfTheirClass) {
  const Box wide{.width = 100, .height = 10};
  EXPECT_EQ(summed_confusion({{.box = wide, .label = 0, .crowd = true},
                              {.box = square_at(200), .label = 1, .difficult = true}},
                             {{square_at(0), 0, 0.9},
                              {square_at(30), 0, 0.9},
                              {square_at(200), 1, 0.9},
                              {square_at(200), 2, 0.9}}),
            (MatrixCells{{kNoClass, 2, 1}}));
}

}  // namespace
}  // namespace dtrain::metrics
