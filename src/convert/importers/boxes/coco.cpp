// The `coco` importer. The file's lists of images, annotations and categories may come in any order.
#include <cmath>
#include <set>

#include "annotated_image.hpp"
#include "convert/formats/coco_json.hpp"
#include "convert/formats/paths.hpp"
#include "convert/pipeline/scratch_file.hpp"
#include "dtrain/core/parallel.hpp"

namespace dtrain::convert {
namespace {

/// Reads the fields of one image, annotation or category. Each error names the entry and the field.
struct CocoEntry {
  const JsonRecord& json;
  std::string place;

  [[nodiscard]] bool has(const char* key) const { return json.contains(key) && !json[key].is_null(); }

  [[noreturn]] void reject(const char* key, std::string_view wanted) const {
    throw InputError("{}: its \"{}\" is not {}. Correct it.", place, key, wanted);
  }

  /// Reads a number, which some labelling tools write as a string or a boolean.
  [[nodiscard]] double as_number(const JsonRecord& value, const char* key) const {
    if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
    if (value.is_number()) return value;
    const std::optional<double> number =
        value.is_string() ? parse_real(value.get<std::string>()) : std::nullopt;
    if (!number) reject(key, "made of numbers");
    return *number;
  }

  [[nodiscard]] double number(const char* key) const { return has(key) ? as_number(json[key], key) : 0; }

  [[nodiscard]] int64_t as_count(const JsonRecord& value, const char* key) const {
    const double count = as_number(value, key);
    if (count < 0 || count > 0x1p53 || count != std::floor(count)) {
      reject(key, "made of whole numbers from 0");
    }
    return static_cast<int64_t>(count);
  }

  [[nodiscard]] std::vector<double> numbers(const JsonRecord& list, const char* key) const {
    if (!list.is_array()) reject(key, "a list");
    std::vector<double> all;
    for (const JsonRecord& value : list) all.push_back(as_number(value, key));
    return all;
  }

  [[nodiscard]] std::string text(const char* key) const {
    if (!has(key) || !json[key].is_string()) reject(key, "a string");
    return json[key];
  }

  /// Returns an id as text, so that 7, 7.0 and "7" are equal.
  [[nodiscard]] std::string id(const char* key) const {
    if (!has(key) || json[key].is_structured()) reject(key, "an id");
    if (json[key].is_number_float()) return fmt::format("{}", json[key].get<double>());
    return json[key].is_string() ? json[key].get<std::string>() : json[key].dump();
  }
};

void read_mask(const CocoEntry& entry, Annotation& annotation) {
  constexpr const char* kKey = "segmentation";
  const JsonRecord& mask = entry.json[kKey];
  if (mask.is_array() && !mask.empty() && !mask[0].is_array()) {
    annotation.polygons.push_back(entry.numbers(mask, kKey));
  } else if (mask.is_array()) {
    for (const JsonRecord& polygon : mask) {
      if (!polygon.empty()) annotation.polygons.push_back(entry.numbers(polygon, kKey));
    }
  } else if (mask.contains("counts") && mask["counts"].is_array()) {
    for (const JsonRecord& run : mask["counts"]) annotation.runs.push_back(entry.as_count(run, kKey));
  } else {
    const bool is_packed = mask.contains("counts") && mask["counts"].is_string();
    const auto runs = is_packed ? decode_rle(mask["counts"].get<std::string>()) : std::nullopt;
    if (!runs) entry.reject(kKey, "polygons or run lengths");
    annotation.runs = *runs;
  }
}

/// An index of a COCO file. Images and annotations are kept in a temporary file, to save memory.
class CocoIndex {
 public:
  CocoIndex(fs::path path, ImportContext& context)
      : path_(std::move(path)), scratch_(context.options().folder) {
    context.progress().begin("reading");
    for_each_list_element(path_, [&](const std::string& list, const JsonRecord& element) {
      if (list == "categories") add_category(element);
      if (list == "images") add_image(element, context.warnings());
      if (list == "shapes") {
        throw InputError("{} is LabelMe's JSON. Convert its folder to COCO's, as with labelme2coco.",
                         path_.string());
      }
      if (list == "annotations") context.try_sample([&] { add_annotation(element); });
      context.progress().advance();
    });
    if (images_.empty() || categories_.empty()) {
      throw InputError("{} lists no \"{}\". Give the annotations in COCO's format.", path_.string(),
                       images_.empty() ? "images" : "categories");
    }
    for (auto& [id, category] : categories_) {
      labels_[id.second] = static_cast<int32_t>(classes_.size());
      classes_.push_back(category);
    }
    for (const auto& [id, stored] : annotations_) {
      if (image_ids_.contains(id)) continue;
      context.warnings().add("Left out {} of an image that is not listed", "annotation",
                             place_of("annotation", stored[0]), std::ssize(stored));
    }
  }

  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  /// The categories' ids, or none if they are not all integers.
  [[nodiscard]] std::vector<int64_t> category_ids() const {
    std::vector<int64_t> ids;
    for (const auto& [id, category] : categories_) {
      if (!parse_integer(id.second)) return {};
      ids.push_back(id.first);
    }
    return ids;
  }
  [[nodiscard]] int64_t size() const { return std::ssize(images_); }

  /// Finds each image's file. Call it before `annotated_image`.
  void find_images(PathResolver& paths, ImportContext& context) {
    files_.resize(images_.size());
    const auto find = [&](int64_t index, const auto& in) {
      files_[index].error = catch_exception([&] {
        const JsonRecord json = load(images_[index]);
        const CocoEntry image{.json = json, .place = place_of("image", images_[index])};
        files_[index].path = in(image.text("file_name"), image.place);
      });
    };
    for_each_in_parallel(size(), context.options().threads, [&](int64_t index) {
      find(index, [&](const std::string& name, const std::string& place) {
        return paths.find_as_written(name, path_.parent_path(), place).value_or("");
      });
    });
    std::set<std::string_view> seen;
    for (int64_t index = 0; index < size(); ++index) {
      if (files_[index].path.empty()) {
        find(index, [&](const std::string& name, const std::string& place) {
          return paths.resolve(name, path_.parent_path(), place, context.warnings());
        });
      }
      if (files_[index].path.empty() || seen.insert(files_[index].path).second) continue;
      context.warnings().add("Kept {} whose file an earlier one has too", "image",
                             place_of("image", images_[index]));
    }
  }

  [[nodiscard]] AnnotatedImage annotated_image(int64_t index, WarningCounts& warnings) const {
    if (files_[index].error) std::rethrow_exception(files_[index].error);
    const JsonRecord json = load(images_[index]);
    const CocoEntry image{.json = json, .place = place_of("image", images_[index])};
    const std::string id = image.id("id");
    AnnotatedImage sample{
        .name = image.text("file_name"), .place = image.place, .id = parse_integer(id).value_or(index)};
    sample.image_path = files_[index].path;
    if (image.number("width") != 0 && image.number("height") != 0) {
      sample.size = {.width = image.as_count(json["width"], "width"),
                     .height = image.as_count(json["height"], "height")};
    }
    if (const auto found = annotations_.find(id); found != annotations_.end()) {
      for (const Stored& stored : found->second) {
        sample.annotations.push_back(annotation(stored, sample, warnings));
      }
    }
    return sample;
  }

 private:
  struct Stored {
    Range bytes;
    /// The entry's position in its JSON list, counting from 1, for messages.
    int64_t number = 0;
  };

  struct FoundFile {
    std::string path;
    std::exception_ptr error;
  };

  [[nodiscard]] std::string place_of(std::string_view noun, const Stored& stored) const {
    return fmt::format("{}: {} {}", path_.string(), noun, stored.number);
  }
  [[nodiscard]] JsonRecord load(const Stored& stored) const {
    return JsonRecord::from_cbor(scratch_.read(stored.bytes));
  }
  Stored store(const JsonRecord& element, int64_t number) {
    return {.bytes = scratch_.append(bytes_of_elements(JsonRecord::to_cbor(element))), .number = number};
  }

  void add_category(const JsonRecord& element) {
    const CocoEntry entry{.json = element,
                          .place = fmt::format("{}: category {}", path_.string(), categories_.size() + 1)};
    const std::string id = entry.id("id");
    // A name may be a number, as a digit's is.
    const std::string name = entry.has("name") ? entry.id("name") : "";
    if (categories_.try_emplace({parse_integer(id).value_or(0), id}, name).first->second == name) return;
    throw InputError("{}: the id {} is taken. Give each category its own.", entry.place, excerpt(id));
  }

  void add_image(const JsonRecord& element, WarningCounts& warnings) {
    const Stored stored = store(element, ++image_count_);
    const CocoEntry entry{.json = element, .place = place_of("image", stored)};
    const auto [earlier, is_new] = image_ids_.try_emplace(entry.id("id"), images_.size());
    if (is_new) return images_.push_back(stored);
    if (load(images_[earlier->second]) == element) {
      return warnings.add("Left out {} that the list repeats", "image", entry.place);
    }
    throw InputError("{}: the id {} is taken, so its annotations are ambiguous. Give each image its own.",
                     entry.place, excerpt(entry.id("id")));
  }

  void add_annotation(const JsonRecord& element) {
    const Stored stored = store(element, ++annotation_count_);
    const auto crowd = element.find("iscrowd");
    if (crowd != element.end() && *crowd == 1) ++crowd_count_;
    annotations_[CocoEntry{.json = element, .place = place_of("annotation", stored)}.id("image_id")]
        .push_back(stored);
  }

  [[nodiscard]] Annotation annotation(const Stored& stored, const AnnotatedImage& sample,
                                      WarningCounts& warnings) const {
    const JsonRecord json = load(stored);
    const CocoEntry entry{
        .json = json,
        .place = fmt::format("{}, of {}", place_of("annotation", stored), excerpt(sample.name))};
    const auto label = labels_.find(entry.id("category_id"));
    if (label == labels_.end()) entry.reject("category_id", "among the categories");
    Annotation one{.place = entry.place, .label = label->second, .crowd = entry.number("iscrowd") != 0};
    const std::vector<double> box =
        entry.has("bbox") ? entry.numbers(json["bbox"], "bbox") : std::vector<double>();
    if (entry.has("area")) one.area = entry.number("area");
    if (entry.has("segmentation")) read_mask(entry, one);
    if (box.empty() && !one.polygons.empty() && one.polygons[0].size() >= 2) {
      one.enclose_polygons();
    } else if (box.size() == one.box.size()) {
      std::ranges::copy(box, one.box.begin());
    } else {
      entry.reject("bbox", "four numbers");
    }
    read_attributes(entry, one, warnings);
    if (!one.runs.empty() && sample.size && json["segmentation"].contains("size")) {
      const std::vector<double> size = entry.numbers(json["segmentation"]["size"], "segmentation");
      if (size.empty() || size[0] != static_cast<double>(sample.size->height)) {
        entry.reject("segmentation", "of the image's size");
      }
    }
    return one;
  }

  /// CVAT adds `attributes`. It also marks every mask as a crowd, and crowds are neither trained on nor
  /// scored.
  void read_attributes(const CocoEntry& entry, Annotation& one, WarningCounts& warnings) const {
    constexpr int64_t kEnoughToTell = 8;
    bool is_cvat_mask = false;
    if (entry.has("attributes") && entry.json["attributes"].is_object()) {
      // Users add attributes of their own, of any name and type.
      const JsonRecord& attributes = entry.json["attributes"];
      const JsonRecord rotation = attributes.value("rotation", JsonRecord());
      const JsonRecord is_crowd = attributes.value("is_crowd", JsonRecord());
      if (one.polygons.empty() && one.runs.empty() && rotation.is_number()) one.rotation = rotation;
      is_cvat_mask =
          attributes.contains("occluded") && !one.runs.empty() && is_crowd != true && is_crowd != 1;
    }
    if (one.crowd && (is_cvat_mask || (crowd_count_ == annotation_count_ && crowd_count_ >= kEnoughToTell))) {
      one.crowd = false;
      warnings.add("Took {} for single objects, although the exporter marks every mask as a crowd", "mask",
                   entry.place);
    }
  }

  fs::path path_;
  ScratchFile scratch_;
  /// Category names, sorted by id: as a number first, and then as text.
  std::map<std::pair<int64_t, std::string>, std::string> categories_;
  std::map<std::string, int32_t> labels_;
  std::vector<std::string> classes_;
  std::vector<Stored> images_;
  std::vector<FoundFile> files_;
  /// Each image's position in `images_`, by its id.
  std::map<std::string, size_t> image_ids_;
  /// Each image's annotations, by image id.
  std::map<std::string, std::vector<Stored>> annotations_;
  int64_t image_count_ = 0;
  int64_t annotation_count_ = 0;
  int64_t crowd_count_ = 0;
};

fs::path first_existing(std::initializer_list<fs::path> candidates) {
  const auto* const found = std::ranges::find_if(candidates, path_exists);
  return found == candidates.end() ? fs::path() : *found;
}

class CocoImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    keys.add("split", split_, "the split to read, such as train2017, if ANNOTATIONS is a dataset's folder");
    keys.add("root", root_, "the same as IMAGES");
    form_.declare(keys);
  }

  void read(const ImportRequest& request, ImportContext& context) const override {
    const fs::path file = annotation_file(request.sources.at(0));
    const fs::path root = image_folder(request.sources);
    if (!root.empty() && !is_folder(root)) {
      throw InputError("{} is not a folder. Give the annotations first, then the folder of their images.",
                       root.string());
    }
    // The file annotations/instances_NAME.json usually has its images in NAME or images/NAME.
    const std::string stem = file.stem();
    const std::string split = stem.substr(stem.rfind('_') + 1);
    PathResolver image_paths(
        root, root.empty()
                  ? std::vector<fs::path>{"images", "data", "../images/" + split, "../" + split, "../images"}
                  : std::vector<fs::path>{split});
    CocoIndex index(file, context);
    index.find_images(image_paths, context);
    import_annotated_images(
        {.classes = index.classes(),
         .category_ids = index.category_ids(),
         .usual_form = {.order = "xywh", .unit = "pixels"},
         .given_form = form_,
         .limits_detections = true,
         .count = index.size(),
         .at = [&](int64_t image,
                   WarningCounts& warnings) { return index.annotated_image(image, warnings); }},
        request, context);
  }

 private:
  [[nodiscard]] fs::path annotation_file(const fs::path& source) const {
    if (!is_folder(source)) return source;
    const std::string name = "instances_" + (split_.empty() ? "default" : split_) + ".json";
    fs::path found =
        first_existing({source / "annotations" / name, source / name,
                        source / split_ / "_annotations.coco.json", source / split_ / "result.json"});
    if (!found.empty()) return found;
    throw InputError(
        "{} is a folder, with no annotations/instances_NAME.json or NAME/_annotations.coco.json for --split "
        "{}. Name the annotation file, or a split.",
        source.string(), excerpt(split_));
  }

  [[nodiscard]] fs::path image_folder(const std::vector<fs::path>& sources) const {
    if (sources.size() > 1 && !root_.empty()) {
      throw InputError("--root is the same as IMAGES. Give only one of them.");
    }
    const fs::path given = sources.size() > 1 ? sources[1] : root_;
    if (!given.empty()) return path_exists(given / split_) && !split_.empty() ? given / split_ : given;
    return split_.empty()
               ? fs::path()
               : first_existing({sources[0] / split_, sources[0] / "images" / split_, sources[0] / "images"});
  }

  std::string split_;
  fs::path root_;
  BoxForm form_;
};

}  // namespace

std::unique_ptr<Importer> make_coco_importer() { return std::make_unique<CocoImporter>(); }

}  // namespace dtrain::convert
