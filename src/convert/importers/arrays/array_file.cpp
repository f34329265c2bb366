#include "array_file.hpp"

#include <set>

#include "convert/formats/paths.hpp"
#include "dtrain/io/glob.hpp"
#include "dtrain/shards/dataset.hpp"
#include "dtrain/shards/file_contents.hpp"

namespace dtrain::convert {
namespace {

class Hdf5File final : public ArrayFile {
 public:
  explicit Hdf5File(std::shared_ptr<const shards::Shard> shard) : shard_(std::move(shard)) {}

  [[nodiscard]] int64_t size() const override { return shard_->size(); }
  [[nodiscard]] const FieldLayout& layout(size_t field) const override { return shard_->layout(field); }
  [[nodiscard]] std::vector<Value> read(size_t field, Range samples) const override {
    return split_into_samples(shard_->read_range(field, samples), *this, field, samples);
  }
  [[nodiscard]] int64_t rows(size_t field, int64_t sample) const override {
    return layout(field).ragged ? shard_->length(field, sample) : 1;
  }
  [[nodiscard]] int64_t chunk_bytes(size_t field) const override {
    return shard_->compressed_chunk_bytes(field);
  }
  void check(size_t field, int64_t sample, const Value& value) const override {
    shard_->check(field, sample, value);
  }
  [[nodiscard]] std::string name(int64_t sample) const override { return shard_->name(sample); }
  [[nodiscard]] std::string target_text(int64_t sample) const override { return shard_->target_text(sample); }

 private:
  std::shared_ptr<const shards::Shard> shard_;
};

bool ends_as(const fs::path& file, std::string_view extension) {
  return lower_case(file.extension().string()) == extension;
}

/// Shard also rejects a missing field, but its message names training's keys, not this importer's flags.
void check_fields(const h5::Reader& reader, const std::vector<std::string>& names) {
  const fs::path& file = reader.path();
  for (size_t field = 0; field < names.size(); ++field) {
    const std::string& name = names[field];
    if (reader.is_array(name) || shards::is_ragged_field(reader, name)) continue;
    throw no_such_field(file, field, name, shards::Shard::fields_in(file));
  }
}

/// Covers the files behind links and virtual datasets too, so that a rerun reuses no work on stale values.
RandomKey fields_fingerprint(const h5::Reader& reader, const std::vector<std::string>& names) {
  RandomKey key = file_fingerprint(reader.path());
  for (const std::string& name : names) {
    for (const char* part : {"", "/values", "/offsets"}) {
      for (const fs::path& file : reader.files_behind(name + part)) key = key.with(file_fingerprint(file));
    }
  }
  return key;
}

void add_hdf5(const fs::path& given, const std::vector<std::string>& names,
              std::vector<ArraySource>& sources) {
  const auto listing = std::make_shared<const shards::DatasetFiles>(shards::DatasetFiles::find(given));
  const auto metadata = std::make_shared<const std::array<shards::FieldMetadata, 2>>(
      std::array{listing->metadata(names[0]), listing->metadata(names[1])});
  for (size_t index = 0; index < listing->files.size(); ++index) {
    const fs::path& file = listing->files[index];
    const h5::Reader reader(file);
    check_fields(reader, names);
    sources.push_back(
        {.given = given,
         .path = file,
         .fingerprint = fields_fingerprint(reader, names),
         .metadata = metadata,
         .open = [=] { return std::make_shared<const Hdf5File>(open_shard(*listing, index, names)); }});
  }
}

/// Lists the .npy and .npz files in a file, folder or glob. Returns none if it holds HDF5 files.
std::vector<fs::path> numpy_files_in(const fs::path& given) {
  std::vector<fs::path> files = {given};
  if (is_folder(given)) {
    files.assign(fs::directory_iterator(given), {});
    std::erase_if(files, [](const fs::path& file) { return is_os_metadata(file.filename()); });
    std::ranges::sort(files);
  } else if (io::is_glob(given)) {
    files = io::files_matching(given);
  }
  const auto hdf5 = std::ranges::find_if(files, shards::has_shard_extension);
  const auto npz = std::ranges::find_if(files, [](const fs::path& file) { return ends_as(file, ".npz"); });
  if (hdf5 != files.end() && npz != files.end()) {
    throw InputError("{} has both {} and {}. Give a glob for each kind that you mean, such as '*.h5'.",
                     given.string(), hdf5->string(), npz->string());
  }
  if (hdf5 != files.end()) return {};
  std::erase_if(files, [](const fs::path& file) { return !ends_as(file, ".npy") && !ends_as(file, ".npz"); });
  return files;
}

ArraySource source_of_npy(const fs::path& given, const std::vector<fs::path>& files) {
  return {.given = given,
          .path = files[0],
          .fingerprint = file_fingerprint(files[0]).with(file_fingerprint(files[1])),
          .open = [files] { return open_npy(files); }};
}

/// Picks the input's and the target's file from `files`, by file name.
std::vector<fs::path> by_names(const std::vector<fs::path>& files, const std::vector<std::string>& names) {
  std::vector<fs::path> chosen;
  for (size_t field = 0; field < names.size(); ++field) {
    const auto found = std::ranges::find_if(files, [&](const fs::path& file) {
      return file.stem() == names[field] || file.filename() == names[field];
    });
    if (found == files.end()) {
      std::vector<std::string> stems;
      stems.reserve(files.size());
      for (const fs::path& file : files) stems.push_back(file.stem());
      throw no_such_field(files[0].parent_path() / "*.npy", field, names[field], stems);
    }
    chosen.push_back(*found);
  }
  return chosen;
}

bool are_two_unnamed_arrays(std::span<const fs::path> given, const std::vector<std::string>& names) {
  return given.size() == 2 && std::ranges::equal(names, kArrayFields) && given[0].stem() != names[1] &&
         given[1].stem() != names[0] && std::ranges::all_of(given, [](const fs::path& one) {
           return ends_as(one, ".npy") && !io::is_glob(one);
         });
}

}  // namespace

std::vector<ArraySource> find_arrays(std::span<const fs::path> given, const std::vector<std::string>& names,
                                     ImportContext& context) {
  if (are_two_unnamed_arrays(given, names)) {
    context.note(
        fmt::format("Took {} for the inputs, and {} for the targets.", given[0].string(), given[1].string()));
    return {source_of_npy(given[0], {given.begin(), given.end()})};
  }
  std::vector<ArraySource> sources;
  std::map<fs::path, std::vector<fs::path>> npy_by_folder;
  for (const fs::path& one : given) {
    const std::vector<fs::path> files = numpy_files_in(one);
    if (files.empty()) add_hdf5(one, names, sources);
    for (const fs::path& file : files) {
      if (ends_as(file, ".npy")) {
        npy_by_folder[file.parent_path()].push_back(file);
        continue;
      }
      sources.push_back(
          {.given = one,
           .path = file,
           .fingerprint = file_fingerprint(file),
           .open = [=, scratch = context.options().folder] { return open_npz(file, names, scratch); }});
    }
  }
  for (const auto& [folder, files] : npy_by_folder) {
    sources.push_back(source_of_npy(folder, by_names(files, names)));
    context.warnings().add("Ignored {} that --input and --target do not name", ".npy file", "",
                           std::max<int64_t>(std::ssize(files) - 2, 0));
  }
  std::set<fs::path> seen;
  for (const ArraySource& source : sources) {
    if (seen.insert(fs::weakly_canonical(source.path)).second) continue;
    throw InputError("{} is among the sources twice. Give each file once.", source.path.string());
  }
  return sources;
}

std::vector<Value> split_into_samples(const Value& all, const ArrayFile& file, size_t field, Range samples) {
  std::vector<Value> values;
  auto next = all.bytes.begin();
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const auto end = next + (file.rows(field, sample) * file.layout(field).row_bytes());
    values.push_back({.element = all.element, .bytes = {std::exchange(next, end), end}});
  }
  return values;
}

InputError no_such_field(const fs::path& file, size_t field, const std::string& name,
                         std::span<const std::string> present) {
  return InputError("{} has no field {}; it has {}. Name the field with --{}.", file.string(), excerpt(name),
                    present.empty() ? "none" : join_abbreviated(present), kArrayFields.at(field));
}

}  // namespace dtrain::convert
