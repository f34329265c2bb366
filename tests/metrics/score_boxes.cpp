// Prints COCO's metrics for an annotation file and a results file, for tests that compare with pycocotools.
#include <fstream>
#include <iostream>
#include <map>

#include "dtrain/core/json.hpp"
#include "dtrain/metrics/coco.hpp"

namespace dtrain::metrics {
namespace {

Box box_in(const Json& entry) {
  const Json& box = entry.at("bbox");
  return {.left = box.at(0), .top = box.at(1), .width = box.at(2), .height = box.at(3)};
}

Json score(const Json& annotations, const Json& results) {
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
  std::vector<coco::MatchResult> marks;
  for (auto& [id, both] : images) {
    both.first.id = id;
    std::ranges::copy(coco::match(both.first, both.second), std::back_inserter(marks));
  }
  Json figures;
  for (const auto& [name, value] : coco::summarize(marks)) figures[name] = value;
  return figures;
}

}  // namespace
}  // namespace dtrain::metrics

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("give the annotations and the results.");
    const auto read = [](const char* path) { return dtrain::Json::parse(std::ifstream(path)); };
    std::cout << dtrain::metrics::score(read(argv[1]), read(argv[2])).dump() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
