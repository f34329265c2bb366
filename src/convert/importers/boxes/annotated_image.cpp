#include "annotated_image.hpp"

#include <cmath>
#include <numbers>
#include <set>

#include "convert/formats/image_file.hpp"
#include "convert/importers/classes.hpp"
#include "dtrain/core/parallel.hpp"

namespace dtrain::convert {
namespace {

/// A box may overhang by this much without a warning, since labelling tools round, and count from 0 or 1.
constexpr double kTolerancePixels = 1;
constexpr double kMaxCoordinate = 1e7;

shards::FieldLayouts detection_layouts() {
  const auto list = [](ElementType element, std::vector<int64_t> shape = {}) {
    return FieldLayout{.ragged = true, .shape = std::move(shape), .element = element};
  };
  return {
      {"area", list(ElementType::float64)},        {"boxes", list(ElementType::float64, {4})},
      {"crowd", list(ElementType::int8)},          {"difficult", list(ElementType::int8)},
      {"id", {.element = ElementType::int64}},     {"input", ImageFile::layout()},
      {"points", list(ElementType::float64, {2})}, {"polygons", list(ElementType::int32, {2})},
      {"runs", list(ElementType::int32, {2})},     {"size", {.shape = {2}, .element = ElementType::int32}},
      {"target", list(ElementType::int32)}};
}

/// One image's annotations, flattened into the arrays that the shard's fields store.
struct AnnotationArrays {
  std::vector<double> area;
  std::vector<double> boxes;
  std::vector<int8_t> crowd;
  std::vector<int8_t> difficult;
  std::vector<double> points;
  std::vector<int32_t> polygons;
  std::vector<int32_t> runs;
  std::vector<int32_t> target;

  void add(const Annotation& object) {
    const auto index = static_cast<int32_t>(target.size());
    // Tools that draw only boxes write an area of 0, which would make every object a small one.
    const double stated = object.area.value_or(0);
    area.push_back(stated > 0 ? stated : object.box[2] * object.box[3]);
    boxes.insert(boxes.end(), object.box.begin(), object.box.end());
    crowd.push_back(object.crowd ? 1 : 0);
    difficult.push_back(object.difficult ? 1 : 0);
    for (const std::vector<double>& polygon : object.polygons) {
      points.insert(points.end(), polygon.begin(), polygon.end());
      polygons.insert(polygons.end(), {index, static_cast<int32_t>(polygon.size() / 2)});
    }
    for (const int64_t run : object.runs) runs.insert(runs.end(), {index, static_cast<int32_t>(run)});
    target.push_back(object.label);
  }
};

void check_size(const AnnotatedImage& sample, images::Size found) {
  if (!sample.size || *sample.size == found) return;
  const bool is_transposed = sample.size->width == found.height && sample.size->height == found.width;
  throw InputError(
      "{}: the annotations are for {} by {} pixels, but {} is {} by {}. {}", sample.place, sample.size->width,
      sample.size->height, sample.image_path.string(), found.width, found.height,
      is_transposed ? "They may have been drawn without its EXIF rotation; if so, remove that from the file."
                    : "Give the image that they were drawn on.");
}

/// Makes the box an upright left, top, width and height in pixels.
void to_pixels(Annotation& object, const BoxForm& form, images::Size size) {
  if (!object.is_around_polygons) object.box = to_xywh(object.box, form.order);
  const auto scale = [&](std::span<double> numbers) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] *= static_cast<double>(i % 2 == 0 ? size.width : size.height) / form.whole_side();
    }
  };
  if (form.whole_side() > 0) {
    scale(object.box);
    for (std::vector<double>& polygon : object.polygons) scale(polygon);
    object.area.reset();
  }
  if (object.rotation == 0) return;
  const auto [left, top, width, height] = object.box;
  const double along = std::abs(std::cos(object.rotation * std::numbers::pi / 180));
  const double across = std::abs(std::sin(object.rotation * std::numbers::pi / 180));
  object.box = to_xywh({left + (width / 2), top + (height / 2), (width * along) + (height * across),
                        (width * across) + (height * along)},
                       "cxcywh");
}

/// An object that is labelled twice could be found only once, and so would lower every score.
void drop_duplicates(std::vector<Annotation>& objects, WarningCounts& warnings) {
  std::set<std::tuple<int32_t, std::array<double, 4>, bool, bool, std::vector<std::vector<double>>,
                      std::vector<int64_t>>>
      seen;
  if (objects.size() < 2) return;
  std::erase_if(objects, [&](const Annotation& one) {
    const bool is_new =
        seen.emplace(one.label, one.box, one.crowd, one.difficult, one.polygons, one.runs).second;
    if (!is_new) warnings.add("Left out {} that its image has twice", "object", one.place);
    return !is_new;
  });
}

/// Returns what the copies of one image share. Roboflow names each augmented copy NAME.rf.HASH.jpg.
std::string split_key_of(const AnnotatedImage& sample, const LinkedFile& file) {
  const std::string name = sample.image_path.filename();
  const size_t mark = name.find(".rf.");
  return mark != std::string::npos ? name.substr(0, mark) : fmt::format("{} {}", file.bytes, file.checksum);
}

void check_annotation(const Annotation& object, images::Size size) {
  const auto is_near = [](double number) { return std::abs(number) < kMaxCoordinate; };
  if (!std::ranges::all_of(object.box, is_near) || object.box[2] < 0 || object.box[3] < 0) {
    throw InputError(
        "{}: the box is {:g} by {:g} at ({:g}, {:g}). Give it a size of 0 or more, near the image.",
        object.place, object.box[2], object.box[3], object.box[0], object.box[1]);
  }
  for (const std::vector<double>& polygon : object.polygons) {
    if (polygon.size() % 2 == 0 && std::ranges::all_of(polygon, is_near)) continue;
    throw InputError("{}: a polygon of {} is not pairs of x and y near the image. Correct it.", object.place,
                     pluralize(std::ssize(polygon), "number"));
  }
  const int64_t pixels = size.width * size.height;
  const auto fits = [&](int64_t run) { return run >= 0 && run <= pixels; };
  if (!object.runs.empty() && (!std::ranges::all_of(object.runs, fits) || sum(object.runs) != pixels)) {
    throw InputError("{}: the mask's runs do not add up to the image's {} by {} pixels. Make it again.",
                     object.place, size.width, size.height);
  }
}

void warn_about_annotation(const Annotation& object, images::Size size, WarningCounts& warnings) {
  const auto [left, top, width, height] = object.box;
  if (width * height == 0) warnings.add("Kept {} of zero area", "box", object.place);
  if (std::max({-left, -top, left + width - static_cast<double>(size.width),
                top + height - static_cast<double>(size.height)}) > kTolerancePixels) {
    warnings.add("Kept {} reaching outside the image", "box", object.place);
  }
  if (std::ranges::any_of(object.polygons,
                          [](const std::vector<double>& polygon) { return polygon.size() < 6; })) {
    warnings.add("Kept {} with a polygon of under three points", "object", object.place);
  }
}

/// Stratifies by the image's most common class, and then by whether it is wider than tall.
int64_t stratum_of_image(std::span<const int32_t> labels, images::Size size) {
  std::map<int32_t, int64_t> counts = {{-1, 0}};
  for (const int32_t label : labels) ++counts[label];
  const int64_t commonest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  return (2 * commonest) + (size.width > size.height ? 1 : 0);
}

void add_annotated_image(AnnotatedImage sample, const BoxForm& form, const ImportRequest& request,
                         PartFile& part_file) {
  const ImageFile image_file = ImageFile::read(sample.image_path);
  const images::Size size = image_file.image.size();
  check_size(sample, size);
  AnnotationArrays fields;
  for (Annotation& object : sample.annotations) {
    to_pixels(object, form, size);
    check_annotation(object, size);
  }
  drop_duplicates(sample.annotations, part_file.warnings());
  for (const Annotation& object : sample.annotations) fields.add(object);
  for (const Annotation& one : sample.annotations) warn_about_annotation(one, size, part_file.warnings());
  if (sample.annotations.empty()) part_file.warnings().add("Kept {} with no objects", "image", sample.place);
  const std::array extent = {static_cast<int32_t>(size.height), static_cast<int32_t>(size.width)};
  part_file.add({.name = sample.name,
                 .values = {bytes_of_elements(fields.area),
                            bytes_of_elements(fields.boxes),
                            bytes_of_elements(fields.crowd),
                            bytes_of_elements(fields.difficult),
                            bytes_of(sample.id),
                            {},
                            bytes_of_elements(fields.points),
                            bytes_of_elements(fields.polygons),
                            bytes_of_elements(fields.runs),
                            bytes_of(extent),
                            bytes_of_elements(fields.target)},
                 .input_file = image_file.file,
                 .stratum = stratum_of_image(fields.target, size),
                 .held_out = request.is_held_out(split_key_of(sample, image_file.file))});
}

RandomKey digest_of_image(const AnnotatedImage& sample) {
  const images::Size size = sample.size.value_or(images::Size{});
  RandomKey key = file_fingerprint(sample.image_path)
                      .with(sample.name)
                      .with(sample.id)
                      .with(size.width)
                      .with(size.height);
  AnnotationArrays all;
  for (const Annotation& object : sample.annotations) {
    all.add(object);
    key = key.with(std::bit_cast<int64_t>(object.rotation));
  }
  for (const std::span<const std::byte> bytes :
       {bytes_of_elements(all.area), bytes_of_elements(all.boxes), bytes_of_elements(all.crowd),
        bytes_of_elements(all.difficult), bytes_of_elements(all.points), bytes_of_elements(all.polygons),
        bytes_of_elements(all.runs), bytes_of_elements(all.target)}) {
    key = key.with(checksum(bytes));
  }
  return key;
}

/// Gives `take` the annotations of `count` images, spread over all, one at a time and in any order. It also
/// gets the image's index, or -1 if reading it gave a warning. A bad sample is reported only when it is
/// converted.
void visit_images(const AnnotatedImages& dataset, int64_t count, const ImportContext& context,
                  const std::function<void(AnnotatedImage&, int64_t)>& take) {
  std::mutex mutex;
  for_each_in_parallel(count, context.options().threads, [&](int64_t i) {
    const int64_t index = i * dataset.count / count;
    AnnotatedImage sample;
    WarningCounts warnings;
    if (catch_exception([&] { sample = dataset.at(index, warnings); })) return;
    const std::scoped_lock lock(mutex);
    take(sample, warnings.messages().empty() ? index : -1);
  });
}

ClassMap map_classes(const AnnotatedImages& dataset, const ImportRequest& request, ImportContext& context) {
  const auto find_used = [&] {
    std::vector<bool> used(dataset.classes.size());
    visit_images(dataset, dataset.count, context, [&](const AnnotatedImage& sample, int64_t /*index*/) {
      for (const Annotation& object : sample.annotations) used.at(object.label) = true;
    });
    return used;
  };
  SourceClasses source{.subject = request.sources[0], .names = dataset.classes};
  if (dataset.numbers_classes) source.find_used = find_used;
  ClassMap classes(std::move(source), request, context.warnings());
  if (!classes.classes().empty()) return classes;
  throw InputError("{} names no class. Is it the right source?", request.sources[0].string());
}

/// The id that the source's own file gives each class of the shards. A class that the file lacks keeps its
/// place in `ids`, if that is free.
std::vector<int64_t> with_own_ids(std::vector<int64_t> ids, const AnnotatedImages& dataset,
                                  const ClassMap& classes) {
  if (dataset.category_ids.empty()) return ids;
  const std::set<int64_t> taken(dataset.category_ids.begin(), dataset.category_ids.end());
  int64_t highest = std::max(*taken.rbegin(), std::ranges::max(ids));
  for (int64_t& id : ids) {
    if (taken.contains(id) && highest < std::numeric_limits<int64_t>::max()) id = ++highest;
  }
  // Of several categories that are merged into one class, the first gives the id.
  for (size_t own = dataset.category_ids.size(); own-- > 0;) {
    if (const std::optional<int32_t> label = classes.find(own)) ids[*label] = dataset.category_ids[own];
  }
  return ids;
}

/// A pretrained head is addressed by the target's category ids, so those follow --like. A results file needs
/// the source's own, which go with its images' ids if they differ.
std::map<std::string, shards::FieldMetadata> detection_metadata(const AnnotatedImages& dataset,
                                                                const ClassMap& classes,
                                                                const ImportRequest& request) {
  std::vector<int64_t> from_one(classes.classes().size());
  std::iota(from_one.begin(), from_one.end(), 1);
  const std::vector<int64_t>& of_like = request.like_metadata("target").category_ids;
  const bool follows_like = of_like.size() == from_one.size();
  const std::vector<int64_t> own = with_own_ids(follows_like ? of_like : from_one, dataset, classes);
  const std::vector<int64_t>& ids = follows_like ? of_like : own;
  std::map<std::string, shards::FieldMetadata> fields;
  fields["target"] = {
      .classes = classes.classes(),
      .scoring = std::string(dataset.limits_detections ? "" : shards::kScoreAllObjects),
      .category_ids = ids == from_one && !dataset.limits_detections ? std::vector<int64_t>() : ids};
  if (own != ids) fields["id"].category_ids = own;
  return fields;
}

}  // namespace

void Annotation::enclose_polygons() {
  std::array least = {polygons.at(0).at(0), polygons[0].at(1)};
  std::array most = least;
  for (const std::vector<double>& polygon : polygons) {
    for (size_t i = 0; i < polygon.size(); ++i) {
      least.at(i % 2) = std::min(least.at(i % 2), polygon[i]);
      most.at(i % 2) = std::max(most.at(i % 2), polygon[i]);
    }
  }
  box = {least[0], least[1], most[0] - least[0], most[1] - least[1]};
  is_around_polygons = true;
}

void import_annotated_images(const AnnotatedImages& dataset, const ImportRequest& request,
                             ImportContext& context) {
  constexpr int64_t kImagesLookedAt = 500;
  std::map<int64_t, AnnotatedImage> parsed;
  BoxEvidence evidence(dataset.given_form, dataset.usual_form);
  visit_images(dataset, std::min(dataset.count, kImagesLookedAt), context,
               [&](AnnotatedImage& sample, int64_t index) {
                 evidence.add(sample);
                 if (index >= 0) parsed.emplace(index, std::move(sample));
               });
  evidence.check(request.sources[0]);
  const BoxForm form = dataset.given_form.resolved(dataset.usual_form);
  const ClassMap classes = map_classes(dataset, request, context);
  const auto sample_at = [&](int64_t index, WarningCounts& warnings) {
    const auto known = parsed.find(index);
    AnnotatedImage sample = known != parsed.end() ? known->second : dataset.at(index, warnings);
    for (Annotation& object : sample.annotations) object.label = classes.id_of(object.label, object.place);
    return sample;
  };
  const auto digest = [&](int64_t index) {
    try {
      WarningCounts ignored;
      return digest_of_image(sample_at(index, ignored));
    } catch (const InputError& error) {
      return RandomKey().with(error.what());
    }
  };
  const auto work = [&](int64_t index, PartFile& part_file) {
    add_annotated_image(sample_at(index, part_file.warnings()), form, request, part_file);
  };
  context.run(ImportJobs::from_items(dataset.count, detection_layouts(), digest, work),
              detection_metadata(dataset, classes, request));
}

}  // namespace dtrain::convert
