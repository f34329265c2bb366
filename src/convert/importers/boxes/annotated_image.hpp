#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "convert/pipeline/import_context.hpp"
#include "dtrain/images/picture.hpp"

namespace dtrain {

/// One object in a picture.
struct Annotation {
  /// To begin a message with.
  std::string place;
  int32_t label = 0;
  /// Left, top, width and height.
  std::array<double, 4> box{};
  /// Its mask's, where that is known; else the box's stands for it.
  std::optional<double> area;
  bool crowd = false;
  bool difficult = false;
  /// Each is x, y, x, y and so on.
  std::vector<std::vector<double>> polygons;
  /// A mask as the lengths of its runs, column by column and beginning with those outside it.
  std::vector<int64_t> runs;
};

/// A picture and what is in it.
struct Scene {
  std::string name;
  std::string place;
  fs::path picture;
  int64_t id = 0;
  /// What the annotations take the picture's size to be, where they say.
  std::optional<images::Size> size;
  /// Whether places are shares of the picture's width and height, and not pixels.
  bool in_fractions = false;
  std::vector<Annotation> annotations;
};

struct Scenes {
  std::vector<std::string> classes;
  int64_t count = 0;
  /// For any number of threads. Throws InputError for a bad sample.
  std::function<Scene(int64_t index, Tally& tally)> at;
};

/// Checks each scene against its picture, and gives it to the intake. Its labels become those of --like.
void add_scenes(const Scenes& scenes, const ImportRequest& request, Intake& intake);

}  // namespace dtrain
