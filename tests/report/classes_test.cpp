#include "dtrain/report/classes.hpp"

#include "report/classes/view.hpp"
#include "support.hpp"

namespace dtrain::report {
namespace {

using metrics::ClassResults;

ClassResults results_with(const std::vector<metrics::ConfusionMatrix::Cell>& cells,
                          const std::vector<std::string>& names = {}) {
  metrics::ConfusionMatrix matrix;
  for (const auto& cell : cells) matrix.add(cell);
  for (int64_t label = 0; label < std::ssize(names); ++label) matrix.add({label, label, 1});
  ClassResults results = ClassResults::of(matrix, names);
  results.score_names = {"accuracy"};
  for (ClassResults::Class& one : results.classes) one.scores = {one.recall()};
  return results;
}

RunLog run_with_accuracies(const fs::path& folder, const std::map<int64_t, double>& by_step) {
  RunLog run{.folder = folder, .metric = "accuracy", .higher_is_better = true};
  for (const auto& [step, accuracy] : by_step) {
    run.validations.push_back({.at = {.step = step}, .scores = {{"accuracy", accuracy}, {"loss", 1}}});
  }
  return run;
}

TEST(ClassView, NamesAreShortVisibleAndDistinct) {
  const std::string start(30, 'a');
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"crane", "crane #0"},
      {" crane ", "crane #1"},
      {"crane #0", "crane #0 #2"},
      {"", "#3"},
      {"(background)", "(background) #4"},
      {"a\x1b[2J\n\xff", R"(a\x1b[2J\x0a\xff)"},
      {"\u202eb\u202c\u200b", R"(\u202eb\u202c\u200b)"},
      {"\u00e9", "\u00e9 #7"},
      {"e\u0301", "e\u0301 #8"},
      {start + "1" + start, std::string(23, 'a') + "…" + std::string(12, 'a') + " #9"},
      {start + "2" + start, std::string(23, 'a') + "…" + std::string(12, 'a') + " #10"},
      {"猫", "猫"}};
  std::vector<std::string> names;
  names.reserve(cases.size());
  for (const auto& [name, shown] : cases) names.push_back(name);
  const ClassResults results = results_with({}, names);
  const ClassView view(results);
  for (int64_t label = 0; label < std::ssize(cases); ++label) {
    EXPECT_EQ(view.name(label), cases[label].second);
  }
}

TEST(ClassView, TheMatrixGroupsTheClassesOfTheCommonestConfusions) {
  const ClassResults results =
      results_with({{1, 7, 9}, {3, 4, 8}, {5, 7, 7}, {2, metrics::kNoClass, 20}, {8, 9, 6}, {0, 0, 5}});
  const ClassView view(results);
  EXPECT_EQ(view.matrix_labels(5), (std::vector<int64_t>{1, 7, 5, 3, 4}));
  EXPECT_EQ(view.matrix_labels(6), (std::vector<int64_t>{1, 7, 5, 3, 4, 2}));
  EXPECT_EQ(view.matrix_labels(9), (std::vector<int64_t>{0, 1, 2, 3, 4, 5, 7, 8, 9}));
}

TEST(ClassText, ListsTheWeakestClassesAndTheCommonestConfusions) {
  const ClassResults results = results_with({{0, 1, 3}, {1, 2, 1}, {2, 3, 9}}, {"cat", "dog", "fox"});
  EXPECT_EQ(classes_text(results, 2, 1),
            "  weakest of 4  accuracy  samples\n"
            "  fox           10.0%     10\n"
            "  cat           25.0%     4\n"
            "The commonest confusions:\n"
            "  true class  taken for  samples  of the true class\n"
            "  fox         3          9        90.0%\n");
}

TEST(ValidatedClasses, AreThoseOfTheLastValidationThatIsLoggedAndHasAFile) {
  const Scratch folder;
  const RunLog run = run_with_accuracies(folder.path(), {{10, 0.5}, {20, 0.7}, {30, 0.6}});
  EXPECT_EQ(ValidatedClasses::read(run).text(), "");
  for (const int64_t step : {10, 20, 40}) {
    write_class_results(folder.path(), step, Json::array({results_with({{0, 0, step}}).to_json()}));
  }
  EXPECT_EQ(ValidatedClasses::read(run).source(), "the validation at step 20, the best by accuracy");
  EXPECT_EQ(ValidatedClasses::read(run).sets.at(0).results.classes.at(0).count, 20);

  const fs::path users = folder.file("by-class/step-20.json", "mine");
  write_class_results(folder.path(), 30, Json::array({results_with({{0, 0, 30}}).to_json()}));
  keep_class_results(folder.path(), {20, 30, 40});
  EXPECT_TRUE(fs::exists(users));
  EXPECT_FALSE(fs::exists(folder.path() / "by-class/step-00000010.json"));
  EXPECT_EQ(ValidatedClasses::read(run).source(), "the validation at step 30");
  EXPECT_EQ(ValidatedClasses::read(run).to_json().at(0).at("is_best"), false);

  std::ignore = folder.file("by-class/step-00000030.json", "[{}]");
  EXPECT_TRUE(has_words(ValidatedClasses::read(run).text(), "step-00000030.json, which could not be read"));
}

}  // namespace
}  // namespace dtrain::report
