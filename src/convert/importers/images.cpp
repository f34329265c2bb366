// The `images` importer: reads one folder of images for each class, and stores the files' bytes undecoded.
#include <set>

#include "convert/formats/image_file.hpp"
#include "convert/formats/paths.hpp"
#include "convert/pipeline/import_context.hpp"
#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/parallel.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/images/resize.hpp"

namespace dtrain::convert {
namespace {

constexpr int64_t kUsualQuality = 90;

struct ClassFile {
  /// The path from the source folder, such as "roses/2019/a.jpg".
  std::string name;
  /// The index of the file's class folder.
  size_t folder = 0;
};

/// Catches the two usual mistakes: giving one class's folder, or the folder that holds the splits.
void check_level(const fs::path& root, const std::vector<std::string>& folders) {
  if (folders.empty()) {
    throw InputError("{0} has no folders. Put each class's images in a folder of its name, as in {1}.",
                     root.string(), (root / "cat/1.jpg").string());
  }
  const auto is_split = [](const std::string& name) {
    static const std::set<std::string> splits = {"train",      "training", "val",    "valid",
                                                 "validation", "test",     "testing"};
    return splits.contains(lower_case(name));
  };
  if (std::ranges::all_of(folders, is_split)) {
    throw InputError(
        "the folders in {} are splits, not classes: {}. Shard each by itself, as in: dtrain-shard images {}",
        root.string(), join(folders, ", "), shell_quote((root / folders[0]).string()));
  }
}

/// Returns the images at any depth in the class folders, and counts the other files in a warning.
std::vector<ClassFile> list_images(const fs::path& root, const FolderEntries& top, ImportContext& context) {
  for (const std::string& name : top.files) {
    if (has_image_extension(name)) {
      context.warnings().add("Left out {} in no class's folder", "image", excerpt(name));
    }
  }
  std::vector<std::vector<std::string>> names(top.folders.size());
  for_each_in_parallel(std::ssize(names), context.options().threads,
                       [&](int64_t i) { names[i] = files_under(root, top.folders[i]); });
  std::vector<ClassFile> files;
  for (size_t i = 0; i < names.size(); ++i) {
    for (std::string& name : names[i]) files.push_back({.name = std::move(name), .folder = i});
  }
  std::vector<char> is_image(files.size());
  for_each_in_parallel(std::ssize(files), context.options().threads,
                       [&](int64_t i) { is_image[i] = looks_like_image(root / files[i].name) ? 1 : 0; });
  std::vector<ClassFile> found;
  for (size_t i = 0; i < files.size(); ++i) {
    if (is_image[i] != 0) {
      found.push_back(std::move(files[i]));
    } else {
      context.warnings().add("Ignored {} in formats other than images", "file", excerpt(files[i].name));
    }
  }
  if (!found.empty()) return found;
  throw InputError("the folders in {} hold no JPEG or PNG that can be read. Is it the right folder?",
                   root.string());
}

/// Returns each folder's class id. If `classes` is empty, it is filled with the folders that hold images.
std::vector<int32_t> labels_of(std::span<const ClassFile> files, std::span<const std::string> folders,
                               std::vector<std::string>& classes, WarningCounts& warnings) {
  const bool may_add = classes.empty();
  std::vector<int32_t> labels(folders.size(), -1);
  for (const ClassFile& file : files) {
    if (labels[file.folder] >= 0) continue;
    const std::string name = to_nfc(folders[file.folder]);
    if (!is_utf8(name)) {
      throw InputError("the class folder {} is not named in UTF-8. Rename it.", excerpt(name));
    }
    if (may_add) classes.push_back(name);
    const auto found = may_add ? classes.end() - 1 : std::ranges::find(classes, name);
    if (found == classes.end()) {
      throw InputError(
          "the folder {} is not a class of the dataset given to --like.{} Rename it, or move it away.",
          excerpt(name), did_you_mean(name, classes));
    }
    labels[file.folder] = static_cast<int32_t>(found - classes.begin());
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0) warnings.add("Left out {} with no images", "folder", excerpt(folders[i]));
  }
  return labels;
}

class ImagesImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    keys.add("resize", side_, "never", "shrink larger images to this shorter side, and store them as JPEG")
        .between(1, 16384);
    keys.add("quality", quality_, "auto", "the JPEG quality of resized images, from 1 to 100; auto is 90")
        .between(1, 100);
  }

  [[nodiscard]] bool holds_out_by_class() const override { return true; }

  void read(const ImportRequest& request, ImportContext& context) const override {
    std::vector<std::string> classes = request.like_classes();
    if (quality_ && !side_) {
      throw InputError("--quality applies only to resized images. Add --resize, or leave it out.");
    }
    const fs::path& root = request.sources.front();
    context.progress().begin("listing");
    if (path_exists(root) && !is_folder(root)) {
      throw InputError(
          "{} is a file. Give a folder that has one folder for each class; unpack an archive first.",
          root.string());
    }
    const FolderEntries top = entries_of(root);
    check_level(root, top.folders);
    const std::vector<ClassFile> files = list_images(root, top, context);
    const std::vector<int32_t> labels = labels_of(files, top.folders, classes, context.warnings());
    context.run(
        ImportJobs::from_items(
            std::ssize(files), {{"input", ImageFile::layout()}, {"target", {.element = ElementType::int32}}},
            [&](int64_t i) { return file_fingerprint(root / files[i].name); },
            [&](int64_t i, PartFile& part_file) {
              add(root, files[i].name, labels[files[i].folder], part_file);
            }),
        {{"target", {.classes = classes}}});
  }

 private:
  void add(const fs::path& root, const std::string& name, int32_t label, PartFile& part_file) const {
    const auto [file, image] = ImageFile::read(root / name);
    PendingSample sample{.name = name,
                         .values = {{}, bytes_of(label)},
                         .input_file = file,
                         .stratum = label,
                         .content_hash = RandomKey().with(file.bytes).with(file.checksum).bits()};
    std::vector<std::byte> shrunk;
    if (side_ && std::min(image.size().width, image.size().height) > *side_) {
      const images::Image small = images::resize(image.view(), with_shorter_side(image.size(), *side_));
      sample.values[0] = shrunk = images::encode_jpeg(small.view(), quality_.value_or(kUsualQuality));
      sample.input_file.reset();
      part_file.warnings().add(fmt::format("Shrank {{}} to a shorter side of {}", *side_), "image", "");
    }
    part_file.add(sample);
  }

  std::optional<int64_t> side_;
  std::optional<int64_t> quality_;
};

}  // namespace

std::unique_ptr<Importer> make_images_importer() { return std::make_unique<ImagesImporter>(); }

}  // namespace dtrain::convert
