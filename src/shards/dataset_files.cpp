#include "dtrain/shards/dataset_files.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/io/file_format.hpp"
#include "dtrain/io/glob.hpp"

namespace dtrain::shards {
namespace {

/// Builds one manifest for a list of files, from the manifests in those files' folders.
class MergedManifest {
 public:
  /// Adds the entry for `file`. Returns false if no manifest in its folder lists it.
  bool add(const fs::path& file) {
    const fs::path folder = file.parent_path();
    const std::optional<Manifest>& own = manifest_in(folder);
    if (!own) return false;
    const auto entries =
        std::ranges::equal_range(own->shards, file.filename().string(), {}, &Manifest::Entry::file);
    if (entries.size() != 1) return false;
    if (!merged_) {
      merged_ = Manifest{.kind = own->kind, .mixed = own->mixed, .fields = own->fields};
      first_folder_ = last_folder_ = folder;
    }
    if (folder != last_folder_ && own->fields != merged_->fields) {
      throw InputError(
          "{} and {} have different vocabularies, classes or feature settings, so they cannot be one "
          "dataset. Shard one again with --like the other.",
          first_folder_.string(), folder.string());
    }
    // dtrain-shard mixes samples only within one folder, so shards from several folders are not mixed.
    merged_->mixed = merged_->mixed && folder == first_folder_;
    merged_->shards.push_back(entries.front());
    last_folder_ = folder;
    return true;
  }

  [[nodiscard]] const std::optional<Manifest>& manifest() const { return merged_; }

 private:
  const std::optional<Manifest>& manifest_in(const fs::path& folder) {
    if (folders_.contains(folder)) return folders_[folder];
    std::optional<Manifest> own = Manifest::read(folder);
    if (own) std::ranges::sort(own->shards, {}, &Manifest::Entry::file);
    return folders_[folder] = std::move(own);
  }

  std::map<fs::path, std::optional<Manifest>> folders_;
  std::optional<Manifest> merged_;
  fs::path first_folder_;
  fs::path last_folder_;
};

DatasetFiles of_files(const fs::path& path, const std::vector<fs::path>& files) {
  MergedManifest merged;
  fs::path listed;
  fs::path unlisted;
  for (const fs::path& file : files) (merged.add(file) ? listed : unlisted) = file;
  if (!listed.empty() && !unlisted.empty()) {
    throw InputError(
        "{} matches {}, which dtrain-shard wrote, and {}, which no {} lists. Match only one kind, or shard "
        "all the data again in one go.",
        path.string(), listed.string(), unlisted.string(), kManifestName);
  }
  return {.path = path, .files = files, .manifest = merged.manifest()};
}

/// Names the dtrain-shard command that converts a file with this name, or returns "" if there is none.
std::string importer_for(const fs::path& file) {
  constexpr auto kImporters = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"table", ".csv .tsv .jsonl"},
       {"images", ".jpg .jpeg .png .bmp .tif .tiff .webp"},
       {"audio", ".wav .flac .mp3"},
       {"text", ".txt"}});
  const std::string extension =
      lower_case((file.extension() == ".gz" ? file.stem() : file).extension().string());
  for (const auto& [importer, extensions] : kImporters) {
    if (std::ranges::count(split(extensions, " "), extension) > 0) return std::string(importer);
  }
  return "";
}

void refuse_unconverted(const fs::path& file) {
  const std::string importer = importer_for(file);
  if (importer.empty() || h5::is_hdf5(file)) return;
  throw InputError(
      "{} is not HDF5, which is all that dtrain reads. Convert it first; dtrain-shard {} --help says how.",
      file.string(), importer);
}

DatasetFiles of_glob(const fs::path& pattern) {
  std::vector<fs::path> files = io::files_matching(pattern);
  std::erase_if(files, [](const fs::path& file) { return file.filename() == kManifestName; });
  if (files.empty()) {
    throw InputError("{} matches nothing but {}. Name the HDF5 files.", pattern.string(), kManifestName);
  }
  refuse_unconverted(files.front());
  return of_files(pattern, files);
}

void check_against(Manifest& manifest, const fs::path& folder, const std::vector<fs::path>& files) {
  std::ranges::sort(manifest.shards, {}, &Manifest::Entry::file);
  std::set<fs::path> unlisted(files.begin(), files.end());
  for (const Manifest::Entry& entry : manifest.shards) {
    if (unlisted.erase(folder / entry.file) == 0) {
      throw InputError("{} is missing, though {} lists it. Copy the whole dataset again.",
                       (folder / entry.file).string(), kManifestName);
    }
  }
  if (!unlisted.empty()) {
    throw InputError("{} is not in the list in {}. Move it away, or shard all the data again in one go.",
                     unlisted.begin()->string(), kManifestName);
  }
}

std::optional<fs::path> dataset_within(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (path_exists(entry.path() / kManifestName)) return entry.path();
  }
  return std::nullopt;
}

std::string hint_for_empty(const fs::path& folder) {
  if (path_exists(folder / "dataset_info.json") || path_exists(folder / "dataset_dict.json")) {
    return "It is a Hugging Face dataset. Load it in Python, and save the samples with dtrain.write_shards.";
  }
  if (path_exists(folder / "config.json")) {
    return "It seems to hold a model, whose weights belong in model.init.";
  }
  if (const std::optional<fs::path> within = dataset_within(folder)) {
    return fmt::format("Did you mean a folder in it, such as {}?", within->string());
  }
  io::refuse_known_format(folder, "HDF5");
  return "Make shards with dtrain-shard, or with dtrain.write_shards in Python.";
}

std::vector<fs::path> files_in(const fs::path& folder, bool (*is_wanted)(const fs::path&)) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) throw InputError("cannot list {}: {}.", folder.string(), error.message());
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : entries) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && is_wanted(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

/// Whether the extension is that of a format that is built on HDF5, such as netCDF-4.
bool has_derived_extension(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return std::ranges::count(split(".nc .nc4 .mat .he5 .hdf .nxs", " "), extension) > 0;
}

}  // namespace

bool has_shard_extension(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".h5" || extension == ".hdf5";
}

std::vector<fs::path> shard_files(const fs::path& folder) { return files_in(folder, has_shard_extension); }

bool holds_datasets(const fs::path& folder) {
  const auto is_data = [](const fs::path& file) {
    return has_shard_extension(file) || has_derived_extension(file);
  };
  return path_exists(folder / kManifestName) || path_exists(folder / kUnfinishedName) ||
         !files_in(folder, is_data).empty() || dataset_within(folder);
}

DatasetFiles DatasetFiles::find(const fs::path& path) {
  if (io::is_glob(path)) return of_glob(path);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) {
    throw InputError("cannot read the dataset {}: {}. Check the path; a relative one starts from {}.",
                     path.string(), error.message(), fs::current_path().string());
  }
  if (!fs::is_directory(status)) {
    refuse_unconverted(path);
    return of_files(path, {path});
  }
  DatasetFiles listing{.path = path, .files = shard_files(path), .manifest = Manifest::read(path)};
  if (!listing.manifest && fs::exists(path / kUnfinishedName, error)) {
    throw InputError(
        "the conversion into {} has not finished. Wait for it, or give dtrain-shard the same command again, "
        "and it goes on from where it stopped.",
        path.string());
  }
  if (listing.manifest) check_against(*listing.manifest, path, listing.files);
  if (listing.files.empty()) listing.files = files_in(path, has_derived_extension);
  if (listing.files.empty()) {
    throw InputError("{} has no *.h5 files. {}", path.string(), hint_for_empty(path));
  }
  return listing;
}

std::vector<fs::path> DatasetFiles::paths_of_copies(const fs::path& folder) const {
  std::map<fs::path, size_t> numbers;
  for (const fs::path& file : files) numbers.try_emplace(file.parent_path(), numbers.size());
  std::vector<fs::path> copies;
  copies.reserve(files.size());
  for (const fs::path& file : files) {
    const fs::path parent = file.parent_path();
    // Include the source folder's name, so that users can find the original of a copy that an error names.
    const std::string own = fmt::format("{}-{}", numbers[parent], parent.filename().string());
    copies.push_back((numbers.size() == 1 ? folder : folder / own) / file.filename());
  }
  return copies;
}

FieldMetadata DatasetFiles::metadata(const std::string& field) const {
  const std::string name = field.starts_with('/') ? field.substr(1) : field;
  return manifest && manifest->fields.contains(name) ? manifest->fields.at(name) : FieldMetadata{};
}

}  // namespace dtrain::shards
