#include "run/data/several_datasets.hpp"

#include "dtrain/config/values.hpp"
#include "dtrain/io/glob.hpp"
#include "dtrain/run/dataset_listing.hpp"

namespace dtrain::run {
namespace {

/// The sampler takes about 24 bytes for each use of a sample, on a rank that has all lanes.
constexpr int64_t kMaxRepeats = 1'000'000'000;

fs::path listed_path(std::string_view text) {
  fs::path path;
  try {
    config::values::read(trim(text), path);
  } catch (const InputError& error) {
    throw InputError("data.train cannot have {}: {}.", excerpt(trim(text)), error.what());
  }
  return path;
}

/// Whether a path is there, or for a glob the folder above its first wildcard.
bool leads_somewhere(fs::path path) {
  while (io::is_glob(path)) path = path.parent_path();
  std::error_code absent;
  return fs::exists(path, absent);
}

/// Whether `text`, which has commas, names one dataset. A glob is slow to match, so that is not tried if each
/// of its pieces can be a dataset.
bool is_one_dataset(std::string_view text) {
  const fs::path path = listed_path(text);
  if (!io::is_glob(path)) return leads_somewhere(path);
  const auto can_be_one = [](std::string_view piece) { return leads_somewhere(trim(piece)); };
  return !std::ranges::all_of(split(text, ","), can_be_one) &&
         !catch_exception([&] { io::files_matching(path); });
}

/// Says in what two datasets' legends of a field differ, of the things that the task depends on.
const char* legend_difference(const shards::FieldMetadata& first, const shards::FieldMetadata& second,
                              const TaskKind& kind, size_t field) {
  const Role role = kind.role(field);
  if (first.features && second.features && first.features != second.features) return "feature settings";
  const bool are_numbers = !has_ids(role) && !first.vocabulary && !second.vocabulary;
  if (are_numbers && !first.columns.empty() && !second.columns.empty() && first.columns != second.columns) {
    return "columns or categories";
  }
  // A table's whole numbers are stored with their classes, which mean nothing to a task that regresses on
  // them.
  const bool is_regressed = kind.has_target() && field == kTarget && !has_ids(role);
  if (!is_regressed && first.size() > 0 && second.size() > 0 && !first.has_same_ids(second)) {
    return first.vocabulary ? "vocabularies" : "classes";
  }
  return nullptr;
}

/// Returns the legend that the parts share for a field. A part that stores none is taken to have it too.
shards::FieldMetadata shared_legend(const DatasetInfo& info, size_t field, const std::string& name) {
  const auto detail = [field](const DatasetPart& part) {
    const shards::FieldMetadata& legend = part.legends[field];
    return std::tuple(legend.size() > 0, legend.features.has_value(), !legend.columns.empty());
  };
  const DatasetPart& model = *std::ranges::max_element(info.parts, {}, detail);
  for (const DatasetPart& part : info.parts) {
    const char* difference = legend_difference(model.legends[field], part.legends[field], info.kind, field);
    if (difference == nullptr) continue;
    throw InputError(
        "{0} and {1} have different {2} in their field {3}, so one model cannot learn from both. Shard {1} "
        "again with --like {4}.",
        model.path.string(), part.path.string(), difference, excerpt(name), shell_quote(model.path.string()));
  }
  return model.legends[field];
}

/// Lists the files of all datasets, under one manifest that also has the sizes of those that had none.
std::unique_ptr<Dataset> joined_dataset(std::span<const std::unique_ptr<Dataset>> datasets,
                                        const std::vector<std::string>& fields, const DatasetInfo& info) {
  shards::DatasetFiles all{.path = info.path};
  shards::Manifest manifest{.mixed = std::ranges::all_of(info.parts, &DatasetPart::mixed)};
  std::vector<int64_t> sizes;
  for (const std::unique_ptr<Dataset>& data : datasets) {
    for (int64_t i = 0; i < data->shards(); ++i) {
      const fs::path& file = all.files.emplace_back(data->listing().files[i]);
      manifest.shards.push_back(
          {.file = file.filename(), .samples = sizes.emplace_back(data->positions(i).size())});
    }
  }
  for (size_t field = 0; field < fields.size(); ++field) {
    const std::string name = without_leading_slash(fields[field]);
    manifest.fields[name] = shared_legend(info, field, name);
  }
  if (std::ranges::any_of(info.parts, &DatasetPart::has_manifest)) all.manifest = std::move(manifest);
  return std::make_unique<Dataset>(std::move(all), fields, sizes);
}

}  // namespace

std::vector<fs::path> split_dataset_list(const std::string& text) {
  std::vector<fs::path> paths;
  for (std::string_view rest = text; !rest.empty();) {
    // Take the longest start of the text that is a dataset, or else all up to the first comma.
    std::string_view item = rest;
    while (item.find(',') != std::string_view::npos && !is_one_dataset(item)) {
      item = item.substr(0, item.rfind(','));
    }
    if (!trim(item).empty()) paths.push_back(listed_path(item));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
  }
  if (paths.empty()) paths.emplace_back(text);
  return paths;
}

std::vector<fs::path> split_dataset_list(const std::string& text, const mpi::Group& group) {
  const auto hash = static_cast<int64_t>(RandomKey().with(text).bits());
  const std::vector<int64_t> hashes = group.all_gather(std::array{hash});
  const auto first = std::ranges::find(hashes, hash) - hashes.begin();
  // No path has a null character.
  constexpr std::string_view kSeparator("\0", 1);
  std::string packed;
  group.run_on_all([&] {
    if (group.rank() != first) return;
    for (const fs::path& path : split_dataset_list(text)) packed.append(path.native()).append(kSeparator);
  });
  packed = group.all_gather(packed).at(first);
  const std::vector<std::string_view> items = split(packed, kSeparator);
  const int64_t most = group.all_reduce_max(std::ssize(items));
  group.run_on_all([&] {
    if (std::ssize(items) == most) return;
    throw InputError("data.train has {} here, but {} on another rank. Give every rank the same datasets.",
                     pluralize(std::ssize(items), "dataset"), most);
  });
  return {items.begin(), items.end()};
}

bool open_as_one(std::span<const fs::path> paths, const std::vector<std::string>& fields, DatasetInfo& info,
                 const mpi::Group& group) {
  std::vector<std::unique_ptr<Dataset>> datasets;
  bool is_first_reader = false;
  for (const fs::path& path : paths) {
    DatasetListing listing = list_dataset(path, group);
    if (datasets.empty()) is_first_reader = listing.readers.place == 0;
    const Dataset& data = *datasets.emplace_back(open_dataset(std::move(listing.files), fields, group));
    group.run_on_all([&] { check_has_samples(path, data.size()); });
    const bool is_first = info.parts.empty();
    DatasetPart part{
        .path = path,
        .shards = Range{.end = data.shards()}.moved_by(is_first ? 0 : info.parts.back().shards.end),
        .positions = Range{.end = data.size()}.moved_by(is_first ? 0 : info.parts.back().positions.end),
        .has_manifest = data.listing().manifest.has_value(),
        .mixed = data.listing().mixed(),
        .field_bytes = std::vector<int64_t>(fields.size())};
    for (const std::string& field : fields) part.legends.push_back(data.listing().metadata(field));
    info.parts.push_back(std::move(part));
  }
  group.run_on_all([&] {
    info.data = datasets.size() == 1 ? std::move(datasets[0]) : joined_dataset(datasets, fields, info);
  });
  return is_first_reader;
}

void check_weight_count(std::span<const double> weights, const std::vector<fs::path>& datasets) {
  if (weights.empty() || weights.size() == datasets.size()) return;
  throw InputError(
      "data.weights has {}, but data.train has {}: {}. Give one weight for each, with commas between them "
      "and a point in a fraction, as in 1, 0.5.",
      pluralize(std::ssize(weights), "number"), pluralize(std::ssize(datasets), "dataset"),
      config::values::write(datasets));
}

void apply_weights(std::span<const double> weights, DatasetInfo& train) {
  int64_t repeats = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    DatasetPart& part = train.parts.at(i);
    part.weight = weights[i];
    repeats += std::max<int64_t>(part.uses() - part.included(), 0);
  }
  if (repeats > kMaxRepeats) {
    throw InputError(
        "data.weights repeats samples {} times in an epoch, and the limit is {}. Divide all weights by one "
        "number, and multiply the epochs in schedule.length by it.",
        with_commas(repeats), with_commas(kMaxRepeats));
  }
  train.histogram = train.weighted_histogram(weights);
}

}  // namespace dtrain::run
