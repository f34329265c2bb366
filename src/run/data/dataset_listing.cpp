#include "dtrain/run/dataset_listing.hpp"

#include <sys/stat.h>

#include <set>

namespace dtrain::run {
namespace {

using shards::DatasetFiles;
using shards::Manifest;

int64_t hash_of(const std::string& text) { return static_cast<int64_t>(std::hash<std::string>()(text)); }

std::vector<int64_t> all_gather_hashes(const std::string& text, const mpi::Group& group) {
  return group.all_gather(std::array{hash_of(text)});
}

int first_rank_with(int64_t hash, std::span<const int64_t> hashes) {
  return static_cast<int>(std::ranges::find(hashes, hash) - hashes.begin());
}

std::string pack(const Json& json) {
  std::string packed;
  Json::to_cbor(json, packed);
  return packed;
}

/// Returns a text that is equal on two nodes if `path` is the same file or folder on both. A glob stands for
/// the folder above its first wildcard. Device numbers are left out, since each node gives its own to a
/// mount.
std::string identity_of(fs::path path) {
  struct stat found{};
  while (::stat(path.empty() ? "." : path.c_str(), &found) != 0) {
    if (path.native().find_first_of("*?[") == std::string::npos) return "missing";
    path = path.parent_path();
  }
  return fmt::format("{} {} {} {}", found.st_ino, found.st_size, found.st_ctim.tv_sec, found.st_ctim.tv_nsec);
}

/// Finds the ranks for which `path` leads to the same files as for this one, with one stat on each host.
CopyReaders find_readers(const fs::path& path, const mpi::Group& group) {
  std::error_code ignored;
  const std::string host_and_path = fmt::format("{}\n{}\n{}", group.rank_status().host(), path.string(),
                                                fs::absolute(path, ignored).string());
  const int looks = first_rank_with(hash_of(host_and_path), all_gather_hashes(host_and_path, group));
  const std::string seen = looks == group.rank() ? path.string() + "\n" + identity_of(path) : "";
  const int64_t copy = all_gather_hashes(seen, group).at(looks);
  const std::vector<int64_t> copies = group.all_gather(std::array{copy});
  return {.first_rank = first_rank_with(copy, copies),
          .place = static_cast<int>(std::count(copies.begin(), copies.begin() + group.rank(), copy)),
          .count = static_cast<int>(std::ranges::count(copies, copy))};
}

/// Returns the `text` of the first reader of this rank's copy. A text that several copies have travels once.
std::string text_of_first_reader(const std::string& text, const CopyReaders& readers,
                                 const mpi::Group& group) {
  const std::vector<int64_t> hashes = all_gather_hashes(text, group);
  std::set<int64_t> sent = {hash_of("")};
  std::string own;
  for (int from = 0; from < group.size(); ++from) {
    if (!sent.insert(hashes[from]).second) continue;
    std::string received = group.broadcast(from == group.rank() ? text : "", from);
    if (hashes[from] == hashes[readers.first_rank]) own = std::move(received);
  }
  return own;
}

/// The start that all paths have in common. Without it, the listings of copies in different places are equal.
std::string common_start(std::span<const fs::path> files) {
  std::string start = files.front().native();
  for (const fs::path& file : files) {
    start.erase(std::ranges::mismatch(start, file.native()).in1, start.end());
  }
  return start;
}

/// What a manifest says of the samples, which must be the same in every copy.
Json contents_of(const std::optional<Manifest>& manifest) {
  if (!manifest) return nullptr;
  Json json = {{"kind", manifest->kind}, {"mixed", manifest->mixed}, {"fields", Json::object()}};
  for (const Manifest::Entry& entry : manifest->shards) {
    json["samples"].push_back(entry.samples);
    json["checksums"].push_back(entry.checksum);
  }
  for (const auto& [name, metadata] : manifest->fields) json["fields"][name] = metadata.to_json();
  return json;
}

Json to_json(const DatasetFiles& listing, const std::string& start) {
  Json names = Json::array();
  for (const fs::path& file : listing.files) names.push_back(file.native().substr(start.size()));
  return {{"names", std::move(names)}, {"contents", contents_of(listing.manifest)}};
}

DatasetFiles from_json(const Json& json, const fs::path& path, const std::string& start) {
  DatasetFiles listing{.path = path};
  for (const Json& name : json.at("names")) listing.files.emplace_back(start + name.get<std::string>());
  const Json& contents = json.at("contents");
  if (contents.is_null()) return listing;
  Manifest manifest{.kind = contents.at("kind"), .mixed = contents.at("mixed")};
  for (size_t i = 0; i < listing.files.size(); ++i) {
    manifest.shards.push_back({.file = listing.files[i].filename(),
                               .samples = contents.at("samples").at(i),
                               .checksum = contents.at("checksums").at(i)});
  }
  for (const auto& [name, metadata] : contents.at("fields").items()) {
    manifest.fields[name] = shards::FieldMetadata::from_json(metadata);
  }
  listing.manifest = std::move(manifest);
  return listing;
}

void check_copies_agree(const Json& listing, const fs::path& path, const mpi::Group& group) {
  const int64_t files = std::ssize(listing.at("names"));
  const int64_t most_files = group.all_reduce_max(files);
  group.run_on_all([&] {
    if (files == most_files) return;
    throw InputError("{} has {} here, but {} on another rank. Give every node the same dataset.",
                     path.string(), pluralize(files, "file"), most_files);
  });
  const std::vector<int64_t> contents = all_gather_hashes(pack(listing.at("contents")), group);
  group.run_on_all([&] {
    if (contents[group.rank()] == contents.front()) return;
    throw InputError("{} has other samples here than on rank 0, by its {}. Give every node the same dataset.",
                     path.string(), shards::kManifestName);
  });
}

}  // namespace

DatasetListing list_dataset(const fs::path& path, const mpi::Group& group) {
  const CopyReaders readers = find_readers(path, group);
  std::string start;
  std::string packed;
  group.run_on_all([&] {
    if (readers.place != 0) return;
    const DatasetFiles found = DatasetFiles::find(path);
    start = common_start(found.files);
    packed = pack(to_json(found, start));
  });
  start = group.all_gather(start).at(readers.first_rank);
  const Json listing = Json::from_cbor(text_of_first_reader(packed, readers, group));
  check_copies_agree(listing, path, group);
  return {.files = from_json(listing, path, start), .readers = readers};
}

std::unique_ptr<Dataset> open_dataset(DatasetFiles listing, const std::vector<std::string>& fields,
                                      const mpi::Group& group) {
  std::vector<int64_t> sizes(listing.files.size());
  group.run_on_all([&] {
    const Range mine = split_range(std::ssize(sizes), group.rank(), group.size());
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      sizes[i] =
          listing.manifest ? listing.manifest->shards[i].samples : open_shard(listing, i, fields)->size();
      group.rank_status().report_progress();
    }
  });
  group.all_reduce_sum(sizes);
  return std::make_unique<Dataset>(std::move(listing), fields, sizes);
}

}  // namespace dtrain::run
