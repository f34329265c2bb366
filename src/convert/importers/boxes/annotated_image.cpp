#include "annotated_image.hpp"

#include <algorithm>
#include <cmath>

#include "convert/formats/image_file.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

/// A box may overhang by this much without a warning, since labelling tools round, and count from 0 or 1.
constexpr double kSlackPixels = 1;
constexpr double kFarthestPixel = 1e7;

Layouts scene_layouts() {
  const auto list = [](Element element, std::vector<int64_t> shape = {}) {
    return FieldLayout{.ragged = true, .shape = std::move(shape), .element = element};
  };
  return {{"area", list(Element::float64)},        {"boxes", list(Element::float64, {4})},
          {"crowd", list(Element::int8)},          {"difficult", list(Element::int8)},
          {"id", {.element = Element::int64}},     {"input", PictureFile::layout()},
          {"points", list(Element::float64, {2})}, {"polygons", list(Element::int32, {2})},
          {"runs", list(Element::int32, {2})},     {"size", {.shape = {2}, .element = Element::int32}},
          {"target", list(Element::int32)}};
}

/// One image's annotations, flattened into the arrays that the shard's fields store.
struct SceneFields {
  std::vector<double> area;
  std::vector<double> boxes;
  std::vector<int8_t> crowd;
  std::vector<int8_t> difficult;
  std::vector<double> points;
  std::vector<int32_t> polygons;
  std::vector<int32_t> runs;
  std::vector<int32_t> target;

  void add(const Annotation& one) {
    const auto index = static_cast<int32_t>(target.size());
    area.push_back(one.area.value_or(one.box[2] * one.box[3]));
    boxes.insert(boxes.end(), one.box.begin(), one.box.end());
    crowd.push_back(one.crowd ? 1 : 0);
    difficult.push_back(one.difficult ? 1 : 0);
    for (const std::vector<double>& polygon : one.polygons) {
      points.insert(points.end(), polygon.begin(), polygon.end());
      polygons.insert(polygons.end(), {index, static_cast<int32_t>(polygon.size() / 2)});
    }
    for (const int64_t run : one.runs) runs.insert(runs.end(), {index, static_cast<int32_t>(run)});
    target.push_back(one.label);
  }
};

void check_size(const Scene& scene, images::Size found) {
  if (!scene.size || *scene.size == found) return;
  const bool is_turned = scene.size->width == found.height && scene.size->height == found.width;
  throw InputError(
      "{}: the annotations are for {} by {} pixels, but {} is {} by {}. {}", scene.place, scene.size->width,
      scene.size->height, scene.picture.string(), found.width, found.height,
      is_turned ? "They may have been drawn without its EXIF rotation; if so, remove that from the file."
                : "Give the picture that they were drawn on.");
}

void to_pixels(Annotation& one, images::Size size) {
  const auto scale = [&](std::span<double> numbers) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] *= static_cast<double>(i % 2 == 0 ? size.width : size.height);
    }
  };
  scale(one.box);
  for (std::vector<double>& polygon : one.polygons) scale(polygon);
}

void check_annotation(const Annotation& one, images::Size size) {
  const auto is_near = [](double number) { return std::abs(number) < kFarthestPixel; };
  if (!std::ranges::all_of(one.box, is_near) || one.box[2] < 0 || one.box[3] < 0) {
    throw InputError(
        "{}: the box is {:g} by {:g} at ({:g}, {:g}). Give it a size of 0 or more, near the picture.",
        one.place, one.box[2], one.box[3], one.box[0], one.box[1]);
  }
  for (const std::vector<double>& polygon : one.polygons) {
    if (polygon.size() % 2 == 0 && std::ranges::all_of(polygon, is_near)) continue;
    throw InputError("{}: a polygon of {} is not pairs of x and y near the picture. Correct it.", one.place,
                     counted(std::ssize(polygon), "number"));
  }
  const int64_t pixels = size.width * size.height;
  const auto fits = [&](int64_t run) { return run >= 0 && run <= pixels; };
  if (!one.runs.empty() && (!std::ranges::all_of(one.runs, fits) || sum(one.runs) != pixels)) {
    throw InputError("{}: the mask's runs do not add up to the picture's {} by {} pixels. Make it again.",
                     one.place, size.width, size.height);
  }
}

void tally_oddities(const Annotation& one, images::Size size, Tally& tally) {
  const auto [left, top, width, height] = one.box;
  if (width * height == 0) tally.add("Kept {} of zero area", "box", one.place);
  if (std::max({-left, -top, left + width - static_cast<double>(size.width),
                top + height - static_cast<double>(size.height)}) > kSlackPixels) {
    tally.add("Kept {} reaching outside the picture", "box", one.place);
  }
  if (std::ranges::any_of(one.polygons,
                          [](const std::vector<double>& polygon) { return polygon.size() < 6; })) {
    tally.add("Kept {} with a polygon of under three points", "object", one.place);
  }
}

/// Stratifies by the image's most common class, and then by whether it is wider than tall.
int64_t stratum_of_scene(std::span<const int32_t> labels, images::Size size) {
  std::map<int32_t, int64_t> counts = {{-1, 0}};
  for (const int32_t label : labels) ++counts[label];
  const int64_t commonest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  return (2 * commonest) + (size.width > size.height ? 1 : 0);
}

void add_scene(Scene scene, const ImportRequest& request, Piece& piece) {
  const PictureFile picture = PictureFile::read(scene.picture);
  const images::Size size = picture.picture.size();
  check_size(scene, size);
  SceneFields fields;
  for (Annotation& one : scene.annotations) {
    if (scene.in_fractions) to_pixels(one, size);
    check_annotation(one, size);
    fields.add(one);
  }
  for (const Annotation& one : scene.annotations) tally_oddities(one, size, piece.tally());
  if (scene.annotations.empty()) piece.tally().add("Kept {} with no objects", "picture", scene.place);
  const std::array extent = {static_cast<int32_t>(size.height), static_cast<int32_t>(size.width)};
  piece.add({.name = scene.name,
             .values = {bytes_in(fields.area),
                        bytes_in(fields.boxes),
                        bytes_in(fields.crowd),
                        bytes_in(fields.difficult),
                        bytes_of(scene.id),
                        {},
                        bytes_in(fields.points),
                        bytes_in(fields.polygons),
                        bytes_in(fields.runs),
                        bytes_of(extent),
                        bytes_in(fields.target)},
             .input_file = picture.file,
             .stratum = stratum_of_scene(fields.target, size),
             .held_out = request.holds_out(fmt::format("{} {}", picture.file.bytes, picture.file.checksum))});
}

RandomKey digest_of_scene(const Scene& scene) {
  const images::Size size = scene.size.value_or(images::Size{});
  RandomKey key = stamp_of(scene.picture).with(scene.name).with(scene.id).with(size.width).with(size.height);
  SceneFields all;
  for (const Annotation& one : scene.annotations) all.add(one);
  for (const std::span<const std::byte> bytes :
       {bytes_in(all.area), bytes_in(all.boxes), bytes_in(all.crowd), bytes_in(all.difficult),
        bytes_in(all.points), bytes_in(all.polygons), bytes_in(all.runs), bytes_in(all.target)}) {
    key = key.with(checksum(bytes));
  }
  return key;
}

}  // namespace

void add_scenes(const Scenes& scenes, const ImportRequest& request, Intake& intake) {
  const std::vector<std::string>& classes = request.like.empty() ? scenes.classes : request.like_classes();
  if (classes.empty()) {
    throw InputError("{} names no class. Is it the right source?", request.sources[0].string());
  }
  const bool keeps_labels = classes == scenes.classes;
  const auto scene_at = [&](int64_t index, Tally& tally) {
    Scene scene = scenes.at(index, tally);
    for (Annotation& one : scene.annotations) {
      if (keeps_labels) break;
      const std::string& name = scenes.classes.at(one.label);
      one.label = static_cast<int32_t>(std::ranges::find(classes, name) - classes.begin());
      if (one.label < std::ssize(classes)) continue;
      throw InputError(
          "{}: {} is not a class of the dataset given to --like, whose nearest is {}. Rename it.", one.place,
          excerpt(name), excerpt(nearest(name, classes)));
    }
    return scene;
  };
  const auto digest = [&](int64_t index) {
    try {
      Tally unheard;
      return digest_of_scene(scene_at(index, unheard));
    } catch (const InputError& error) {
      return RandomKey().with(error.what());
    }
  };
  intake.run(Jobs::over(scenes.count, scene_layouts(), digest,
                        [&](int64_t index, Piece& piece) {
                          add_scene(scene_at(index, piece.tally()), request, piece);
                        }),
             {{"target", {.classes = classes}}});
}

}  // namespace dtrain
