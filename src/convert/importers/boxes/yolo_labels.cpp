#include "yolo_labels.hpp"

#include <algorithm>
#include <cmath>

namespace dtrain {
namespace {

/// A coordinate above this value is assumed to be in pixels by mistake, and is rejected.
constexpr double kLargestFraction = 1.5;
constexpr size_t kMaxObjects = 100'000;

std::array<double, 4> box_around(std::span<const double> polygon) {
  std::array least = {polygon[0], polygon[1]};
  std::array most = least;
  for (size_t i = 0; i < polygon.size(); ++i) {
    least.at(i % 2) = std::min(least.at(i % 2), polygon[i]);
    most.at(i % 2) = std::max(most.at(i % 2), polygon[i]);
  }
  return {least[0], least[1], most[0] - least[0], most[1] - least[1]};
}

Annotation parse_label(std::string_view line, const std::string& place, int64_t classes, bool has_keypoints) {
  std::vector<double> numbers;
  for (const std::string_view word : words(line)) {
    const std::optional<double> number = parse_real(word);
    if (!number) {
      throw InputError("{}: {} is not a number. Write them as in 0.25, with spaces between.", place,
                       excerpt(word));
    }
    numbers.push_back(*number);
  }
  if (has_keypoints && numbers.size() > 5) numbers.resize(5);
  if (numbers.size() < 5 || numbers.size() % 2 == 0) {
    throw InputError(
        "{}: the line has {}. Write the class, and then the box's centre, width and height, or a polygon's "
        "points; a detector's confidence does not belong.",
        place, counted(std::ssize(numbers), "number"));
  }
  if (numbers[0] < 0 || numbers[0] >= static_cast<double>(classes) || numbers[0] != std::floor(numbers[0])) {
    throw InputError("{}: the class is {}, but the names go from 0 to {}. Correct it, or add its name.",
                     place, numbers[0], classes - 1);
  }
  const std::span rest = std::span(numbers).subspan(1);
  if (std::ranges::any_of(rest, [](double number) { return std::abs(number) > kLargestFraction; })) {
    throw InputError("{}: {} is not in fractions of the image. Divide pixels by its width and height.", place,
                     excerpt(line));
  }
  Annotation annotation{.place = place, .label = static_cast<int32_t>(numbers[0])};
  annotation.box = {rest[0] - (rest[2] / 2), rest[1] - (rest[3] / 2), rest[2], rest[3]};
  if (rest.size() > 4)
    annotation.box = box_around(annotation.polygons.emplace_back(rest.begin(), rest.end()));
  return annotation;
}

}  // namespace

std::vector<Annotation> read_yolo_labels(const fs::path& path, int64_t classes, bool has_keypoints) {
  std::vector<Annotation> all;
  LineReader lines(path);
  while (const std::optional<std::string> line = lines.next_with_text()) {
    if (all.size() == kMaxObjects) {
      throw InputError("{} is over the limit of {} objects. Is it the right file?", path.string(),
                       with_commas(kMaxObjects));
    }
    all.push_back(parse_label(*line, lines.place(), classes, has_keypoints));
  }
  return all;
}

}  // namespace dtrain
