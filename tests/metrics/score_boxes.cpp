// Prints COCO's metrics for an annotation file and a results file, for tests that compare with pycocotools.
// Given a lowest score too, it prints the results by class instead.
#include <fstream>
#include <iostream>
#include <map>

#include "dtrain/core/json.hpp"
#include "dtrain/metrics/detection_scores.hpp"

namespace dtrain::metrics {
namespace {

Box box_in(const Json& entry) {
  const Json& box = entry.at("bbox");
  return {.left = box.at(0), .top = box.at(1), .width = box.at(2), .height = box.at(3)};
}

Json score(const Json& annotations, const Json& results, double min_score) {
  std::map<int64_t, std::pair<coco::Image, std::vector<Detection>>, std::greater<>> images;
  for (const Json& one : annotations.at("annotations")) {
    images[one.at("image_id")].first.truths.push_back({.box = box_in(one),
                                                       .area = one.at("area"),
                                                       .label = one.at("category_id"),
                                                       .crowd = one.at("iscrowd") != 0});
  }
  for (const Json& one : results) {
    images[one.at("image_id")].second.push_back(
        {.box = box_in(one), .label = one.at("category_id"), .score = one.at("score")});
  }
  DetectionNotes notes;
  std::string taken;
  for (auto& [id, both] : images) {
    both.first.id = id;
    std::ranges::copy(coco::match(both.first, both.second), std::back_inserter(notes.boxes));
    for (const auto& cell : confusion_of(both.first, both.second, min_score)) notes.confusion.add(cell);
    taken += notes.take();
  }
  notes = DetectionNotes::join(taken);
  if (min_score >= 0) return notes.by_class(min_score, {}).to_json();
  Json figures;
  for (const auto& [name, value] : coco::summarize(notes.boxes)) figures[name] = value;
  return figures;
}

}  // namespace
}  // namespace dtrain::metrics

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw std::invalid_argument("give the annotations and the results.");
    const auto read = [](const char* path) { return dtrain::Json::parse(std::ifstream(path)); };
    const double min_score = argc > 3 ? std::stod(argv[3]) : -1;
    std::cout << dtrain::metrics::score(read(argv[1]), read(argv[2]), min_score).dump() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
