#include "dtrain/shards/file_contents.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "dtrain/core/text.hpp"
#include "matlab.hpp"

namespace dtrain::shards {
namespace {

using Kind = h5::ObjectInfo::Kind;

bool is_shard_tool_metadata(const std::string& path) {
  const std::string top = path.substr(0, path.find('/'));
  return top == "checksum" || top == "name" || top == "wording";
}

bool has_rows(const h5::ObjectInfo& item) { return item.kind == Kind::numbers && !item.shape.empty(); }

/// Names the program whose own layout a group has, and says how to load it. Returns "" for any other group.
std::string foreign_layout_of(const h5::Reader& reader, const std::string& group) {
  if (reader.has_attribute("pandas_type", group)) return "a pandas table. Load it with pandas.read_hdf";
  if (reader.has_attribute("MATLAB_sparse", group)) {
    return "a sparse MATLAB matrix. Save it with full(), or load it";
  }
  if (reader.has_attribute("encoding-type", group)) return "part of an AnnData file. Load it with anndata";
  return "";
}

}  // namespace

InputError no_such_field(const h5::Reader& reader, const std::string& name, std::string_view remedy) {
  const std::vector<std::string> present = FileContents(reader).fields();
  std::string advice(remedy);
  std::vector<std::string> groups = {name};
  for (const std::string& field : present) groups.push_back(field.substr(0, field.find('/')));
  for (const std::string& group : groups) {
    const std::string layout = reader.is_group(group) ? foreign_layout_of(reader, group) : "";
    if (layout.empty()) continue;
    advice = fmt::format("{} is {}, and save the samples with dtrain.write_shards.", excerpt(group), layout);
    break;
  }
  return InputError("{} has no field {}; it has {}. {}", reader.path().string(), excerpt(name),
                    present.empty() ? "none" : join_abbreviated(present), advice);
}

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
    // MATLAB keeps the contents of its cells and objects in groups such as #refs#.
    if ((versioned && is_shard_tool_metadata(path)) || ragged_parts.contains(path) ||
        path.starts_with("#refs#") || path.starts_with("#subsystem#")) {
      continue;
    }
    const h5::ObjectInfo item = reader.object_info(path);
    if (item.kind != Kind::group) {
      add_dataset(reader, item);
      continue;
    }
    const h5::ObjectInfo values = reader.object_info(path + "/values");
    const h5::ObjectInfo offsets = reader.object_info(path + "/offsets");
    if (!has_rows(values) || !has_rows(offsets)) continue;
    const int64_t samples = std::max<int64_t>(product(offsets.shape) - 1, 0);
    entries_.push_back({.name = path, .ragged = true, .values = values, .samples = samples});
    ragged_parts.insert({values.path, offsets.path});
    // A field that keeps audio has a third part.
    if (versioned) ragged_parts.insert(path + "/samples");
  }
  std::ranges::sort(entries_, {}, &Entry::name);
  const std::vector<std::vector<int64_t>> shapes = matlab_shapes();
  for (Entry& entry : entries_) {
    if (!entry.samples || !entry.values.is_from_matlab) continue;
    entry.samples =
        stated_matlab_samples(entry.values)
            .value_or(
                count_matlab_samples(std::span(&entry.values.shape, 1), shapes).value_or(*entry.samples));
  }
}

void FileContents::add_dataset(const h5::Reader& reader, const h5::ObjectInfo& item) {
  std::vector<h5::ObjectInfo> arrays = {item};
  for (const std::string& member : item.members) {
    arrays.push_back(reader.object_info(item.path + "/" + member));
  }
  for (const h5::ObjectInfo& array : arrays) {
    entries_.push_back({.name = array.path, .ragged = array.is_variable_length, .values = array});
    if (has_rows(array)) entries_.back().samples = array.shape[0];
  }
}

std::vector<std::vector<int64_t>> FileContents::matlab_shapes() const {
  std::set<std::vector<int64_t>> shapes;
  for (const Entry& entry : entries_) {
    if (entry.samples && entry.values.is_from_matlab) shapes.insert(entry.values.shape);
  }
  return {shapes.begin(), shapes.end()};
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
