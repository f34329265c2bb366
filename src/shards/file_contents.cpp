#include "dtrain/shards/file_contents.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace dtrain::shards {
namespace {

using Kind = h5::ObjectInfo::Kind;

bool is_shard_tool_metadata(const std::string& path) {
  const std::string top = path.substr(0, path.find('/'));
  return top == "checksum" || top == "name" || top == "wording";
}

bool has_rows(const h5::ObjectInfo& item) { return item.kind == Kind::numbers && !item.shape.empty(); }

}  // namespace

std::optional<int64_t> shard_version(const h5::Reader& reader) {
  const std::optional<int64_t> version = reader.read_attribute("format_version");
  // Also require the `checksum` group, since a user's own file may have a `format_version` attribute too.
  if (version && reader.is_group("checksum")) return version;
  return std::nullopt;
}

bool is_ragged_field(const h5::Reader& reader, const std::string& name) {
  return reader.is_array(name + "/values") && reader.is_array(name + "/offsets");
}

FileContents::FileContents(const h5::Reader& reader) {
  const bool versioned = shard_version(reader).has_value();
  std::set<std::string> ragged_parts;
  // `paths` lists a group before its members, so a ragged field is seen before its `values` and `offsets`.
  for (const std::string& path : reader.paths()) {
    if ((versioned && is_shard_tool_metadata(path)) || ragged_parts.contains(path)) continue;
    const h5::ObjectInfo item = reader.object_info(path);
    if (item.kind != Kind::group) {
      entries_.push_back({.name = path, .values = item});
      if (has_rows(item)) entries_.back().samples = item.shape[0];
      continue;
    }
    const h5::ObjectInfo values = reader.object_info(path + "/values");
    const h5::ObjectInfo offsets = reader.object_info(path + "/offsets");
    if (!has_rows(values) || !has_rows(offsets)) continue;
    const int64_t samples = std::max<int64_t>(product(offsets.shape) - 1, 0);
    entries_.push_back({.name = path, .ragged = true, .values = values, .samples = samples});
    ragged_parts.insert({values.path, offsets.path});
  }
  std::ranges::sort(entries_, {}, &Entry::name);
}

std::vector<std::string> FileContents::fields_with_samples(std::optional<int64_t> samples) const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.samples && (!samples || entry.samples == samples)) names.push_back(entry.name);
  }
  return names;
}

std::vector<int64_t> FileContents::likeliest_sample_counts() const {
  std::map<int64_t, int64_t, std::greater<>> votes;
  int64_t most = 0;
  for (const Entry& entry : entries_) {
    if (!entry.samples) continue;
    if (entry.name == "input") return {*entry.samples};
    most = std::max(most, ++votes[*entry.samples]);
  }
  std::vector<int64_t> counts;
  for (const auto& [samples, fields] : votes) {
    if (fields == most) counts.push_back(samples);
  }
  return counts;
}

}  // namespace dtrain::shards
