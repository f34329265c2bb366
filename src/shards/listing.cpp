#include "dtrain/shards/listing.hpp"

#include <algorithm>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain {
namespace {

Listing of_file(const fs::path& path) {
  Listing listing{.path = path, .files = {path}, .manifest = Manifest::read(path.parent_path())};
  if (!listing.manifest) return listing;
  std::erase_if(listing.manifest->shards, [&](const auto& entry) { return entry.file != path.filename(); });
  if (listing.manifest->shards.size() != 1) listing.manifest.reset();
  return listing;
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

std::string hint_for_empty(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::error_code ignored;
    if (fs::exists(entry.path() / kManifestName, ignored)) {
      return fmt::format("Did you mean a folder in it, such as {}?", entry.path().string());
    }
  }
  return "Make shards with dtrain-shard, or write them with h5py.";
}

}  // namespace

bool has_shard_extension(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".h5" || extension == ".hdf5";
}

std::vector<fs::path> shard_files(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) throw InputError("cannot list {}: {}.", folder.string(), error.message());
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : entries) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && has_shard_extension(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

Listing Listing::of(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) {
    throw InputError("cannot read the dataset {}: {}. Check the path; a relative one starts from {}.",
                     path.string(), error.message(), fs::current_path().string());
  }
  if (!fs::is_directory(status)) return of_file(path);
  Listing listing{.path = path, .files = shard_files(path), .manifest = Manifest::read(path)};
  if (listing.manifest) check_against(*listing.manifest, path, listing.files);
  if (listing.files.empty()) {
    throw InputError("{} has no *.h5 files. {}", path.string(), hint_for_empty(path));
  }
  return listing;
}

Legend Listing::legend(const std::string& field) const {
  const std::string name = field.starts_with('/') ? field.substr(1) : field;
  return manifest && manifest->fields.contains(name) ? manifest->fields.at(name) : Legend{};
}

}  // namespace dtrain
