// The `yolo` importer. A data.yaml names the classes and each split's images. An image's label file has the
// image's path, with the folder `labels` in place of `images` and the extension .txt.
#include <yaml-cpp/yaml.h>

#include <cmath>
#include <set>

#include "annotated_image.hpp"
#include "convert/formats/image_file.hpp"
#include "convert/formats/paths.hpp"

namespace dtrain::convert {
namespace {

constexpr int64_t kMaxYoloClasses = 100'000;
/// A coordinate above this value is assumed to be in pixels by mistake, and is rejected.
constexpr double kLargestFraction = 1.5;
constexpr size_t kMaxObjects = 100'000;

struct DataYaml {
  std::string root;
  /// The split's folders of images, or its text files that list images.
  std::vector<std::string> locations;
  std::vector<std::string> classes;
  bool has_keypoints = false;
};

/// The top-level entries of a data.yaml, by key in lower case.
using YamlEntries = std::map<std::string, YAML::Node>;

std::vector<std::string> yolo_classes(const YamlEntries& entries, const fs::path& path) {
  const int64_t stated = entries.contains("nc") ? entries.at("nc").as<int64_t>() : -1;
  const YAML::Node names = entries.contains("names") ? entries.at("names") : YAML::Node();
  std::vector<std::string> classes;
  if (names.IsSequence()) {
    classes = names.as<std::vector<std::string>>();
  } else if (names.IsMap()) {
    for (const auto& [id, name] : names.as<std::map<int64_t, std::string>>()) {
      if (id != std::ssize(classes)) {
        throw InputError("{}: names has no class {}. Number them from 0, with no gap.", path.string(),
                         classes.size());
      }
      classes.push_back(name);
    }
    if (classes.size() != names.size()) {
      throw InputError("{}: names has a number twice. Give each class its own.", path.string());
    }
  } else if (names.IsNull()) {
    if (stated > kMaxYoloClasses) {
      throw InputError("{}: nc is {}, and the limit is {}. Correct it.", path.string(), stated,
                       with_commas(kMaxYoloClasses));
    }
    while (std::ssize(classes) < stated) classes.push_back(std::to_string(classes.size()));
  }
  if (classes.empty()) {
    throw InputError("{} has no list of classes. Add one, as in names: [cat, dog].", path.string());
  }
  if (stated >= 0 && stated != std::ssize(classes)) {
    throw InputError("{}: nc is {}, but names has {}. Make the two agree.", path.string(), stated,
                     classes.size());
  }
  return classes;
}

std::vector<std::string> split_locations(const YamlEntries& entries, const std::string& split,
                                         const fs::path& path) {
  const std::set<std::string> validation = {"val", "valid", "validation"};
  std::vector<std::string> present;
  for (const auto& [key, node] : entries) {
    if (node.IsNull()) continue;
    if (key == split ||
        (validation.contains(key) && validation.contains(split) && !entries.contains(split))) {
      return node.IsSequence() ? node.as<std::vector<std::string>>() : std::vector{node.as<std::string>()};
    }
    if (validation.contains(key) || key == "train" || key == "test") present.push_back(key);
  }
  throw InputError("{} has no split {}; it has {}. Name one with --split.", path.string(), excerpt(split),
                   present.empty() ? "none" : join_abbreviated(present));
}

DataYaml read_data_yaml(const fs::path& path, const std::string& split) {
  try {
    const YAML::Node top = YAML::Load(io::read_text(path, 1));
    if (!top.IsMap()) {
      throw InputError("{} is not keys and values. Give a data.yaml with train and names.", path.string());
    }
    YamlEntries entries;
    for (const auto& entry : top) {
      if (entries.emplace(lower_case(entry.first.as<std::string>()), entry.second).second) continue;
      throw InputError("{}:{}: {} is there twice. Keep one.", path.string(), entry.first.Mark().line + 1,
                       excerpt(entry.first.Scalar()));
    }
    return {.root = entries.contains("path") ? entries["path"].Scalar() : "",
            .locations = split_locations(entries, lower_case(split), path),
            .classes = yolo_classes(entries, path),
            .has_keypoints = entries.contains("kpt_shape")};
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: this cannot be read as a data.yaml ({}). Correct it.", path.string(),
                     error.mark.line + 1, error.msg.substr(0, 100));
  }
}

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
  for (const std::string_view word : split_words(line)) {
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
        place, pluralize(std::ssize(numbers), "number"));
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
  Annotation object{.place = place, .label = static_cast<int32_t>(numbers[0])};
  object.box = {rest[0] - (rest[2] / 2), rest[1] - (rest[3] / 2), rest[2], rest[3]};
  if (rest.size() > 4) object.box = box_around(object.polygons.emplace_back(rest.begin(), rest.end()));
  return object;
}

/// Reads a YOLO label file. Each line is a class, then a box's centre and size or a polygon, in fractions of
/// the image. With `has_keypoints`, the numbers after the box are ignored.
std::vector<Annotation> read_yolo_labels(const fs::path& path, int64_t classes, bool has_keypoints) {
  std::vector<Annotation> all;
  io::LineReader lines(path);
  while (const std::optional<std::string> line = lines.next_nonblank()) {
    if (all.size() == kMaxObjects) {
      throw InputError("{} is over the limit of {} objects. Is it the right file?", path.string(),
                       with_commas(kMaxObjects));
    }
    all.push_back(parse_label(*line, lines.place(), classes, has_keypoints));
  }
  return all;
}

fs::path label_file_of(const fs::path& image_path) {
  const std::string whole = fs::absolute(image_path).lexically_normal().replace_extension(".txt");
  const size_t at = lower_case(whole).rfind("/images/");
  std::vector<std::string> candidates;
  for (const char* folder : {"/labels/", "/Labels/", "/LABELS/"}) {
    if (at != std::string::npos) candidates.push_back(std::string(whole).replace(at, 8, folder));
  }
  candidates.push_back(whole);
  for (const std::string& candidate : candidates) {
    if (const std::optional<fs::path> found = find_path_variant("", candidate)) return *found;
    if (path_exists(candidate + ".gz")) return candidate + ".gz";
  }
  return {};
}

class YoloImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    keys.add("split", split_, "train, val or test");
    keys.add("root", paths_.root,
             "the folder that the splits' paths start from, in place of the file's own `path`");
  }

  void read(const ImportRequest& request, ImportContext& context) const override {
    paths_.check();
    fs::path file = request.sources.at(0);
    if (is_folder(file)) file /= "data.yaml";
    const DataYaml data = read_data_yaml(file, split_);
    context.progress().begin("listing");
    std::vector<ListedImage> listed;
    for (const std::string& place : data.locations) list(find(place, data, file), listed, context);
    std::set<fs::path> seen;
    std::erase_if(listed, [&](const ListedImage& one) {
      const bool is_new = seen.insert(fs::absolute(one.path).lexically_normal()).second;
      if (!is_new) context.warnings().add("Left out {} that the split repeats", "image", one.path.string());
      return !is_new;
    });
    if (!listed.empty() &&
        std::ranges::all_of(listed, [](const ListedImage& one) { return label_file_of(one.path).empty(); })) {
      throw InputError(
          "no image has a label file, such as {}. Put each in a folder `labels` beside `images`, as "
          "NAME.txt.",
          listed[0].path.string());
    }
    const auto sample_at = [&](int64_t index, WarningCounts& warnings) {
      const auto& [name, path] = listed[index];
      AnnotatedImage sample{.name = name, .place = path, .image_path = path, .id = index, .normalized = true};
      if (const fs::path labels = label_file_of(path); labels.empty()) {
        warnings.add("Took {} with no label file for background", "image", sample.place);
      } else {
        sample.annotations = read_yolo_labels(labels, std::ssize(data.classes), data.has_keypoints);
      }
      return sample;
    };
    if (data.has_keypoints) context.note("Took the boxes, and left the keypoints unread.");
    import_annotated_images({.classes = data.classes, .count = std::ssize(listed), .at = sample_at}, request,
                            context);
  }

 private:
  struct ListedImage {
    std::string name;
    fs::path path;
  };

  /// Finds a split's folder or list. Several bases are tried, since the YAML's `path` is often from another
  /// machine, and Roboflow writes "../" for the YAML's own folder.
  [[nodiscard]] fs::path find(const std::string& place, const DataYaml& data, const fs::path& file) const {
    const fs::path folder = file.parent_path();
    std::vector<fs::path> bases = {folder / data.root, folder};
    if (!paths_.root.empty()) bases = {paths_.root};
    const std::string within = place.starts_with("../") ? place.substr(3) : place;
    for (const fs::path& base : bases) {
      const std::optional<fs::path> written = find_path_variant(base, place);
      const std::optional<fs::path> beside = find_path_variant(base, within);
      if (written && beside && !fs::equivalent(*written, *beside)) {
        throw InputError("{}: {} may be {} or {}, which are both there. Write its whole path.", file.string(),
                         excerpt(place), written->string(), beside->string());
      }
      if (written) return *written;
      if (beside) return *beside;
    }
    const std::optional<fs::path> here =
        paths_.root.empty() ? find_path_variant(data.root, place) : std::nullopt;
    return here ? *here : paths_.resolve(place, folder, file);
  }

  void list(const fs::path& place, std::vector<ListedImage>& listed, ImportContext& context) const {
    if (is_folder(place)) {
      for (const std::string& name : files_under(place, "")) {
        if (has_image_extension(name)) listed.push_back({.name = name, .path = place / name});
      }
      return;
    }
    io::LineReader lines(place);
    while (const auto line = context.skip_bad_lines([&] { return lines.next_nonblank(); })) {
      const std::string name(trim(*line));
      context.try_sample([&] {
        listed.push_back({.name = name, .path = paths_.resolve(name, place.parent_path(), lines.place())});
      });
    }
  }

  std::string split_ = "train";
  PathResolver paths_;
};

}  // namespace

std::unique_ptr<Importer> make_yolo_importer() { return std::make_unique<YoloImporter>(); }

}  // namespace dtrain::convert
