#include "dtrain/convert/inspect.hpp"

#include <algorithm>

#include "dataset_reading.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/images/format.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kNumbersShown = 8;
constexpr int64_t kHistogramBars = 10;

using Kind = h5::ObjectInfo::Kind;
using Names = std::vector<std::string>;

/// Opens the dataset. Fields that are missing from a file or cannot be opened move from `fields` to `faults`.
/// Throws if `input` or `target` is such a field, or if no field is left.
std::unique_ptr<Dataset> open_readable_fields(const fs::path& path, Names& fields,
                                              std::map<std::string, std::string>& faults) {
  std::unique_ptr<Dataset> data;
  const std::exception_ptr failure = catch_exception([&] { data = Dataset::open(path, fields); });
  if (!failure) return data;
  // Each field is opened together with the first good one, since their sample counts must agree in each file.
  Names first;
  if (std::ranges::count(fields, "input") > 0) first = {"input"};
  for (const std::string& field : fields) {
    Names pair = first;
    pair.push_back(field);
    try {
      Dataset::open(path, pair);
      if (first.empty()) first = {field};
    } catch (const InputError& error) {
      if (field == "input" || field == "target") throw;
      faults[field] = error.what();
    }
  }
  std::erase_if(fields, [&](const std::string& field) { return faults.contains(field); });
  if (fields.empty()) std::rethrow_exception(failure);
  return Dataset::open(path, fields);
}

std::string image_text(std::span<const std::byte> bytes) {
  try {
    const images::Size size = images::EncodedImage(bytes).decode().size();
    return fmt::format("{} of {} by {} pixels", images::format_of(bytes), size.width, size.height);
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string sample_text(const Sample& sample, size_t field, const shards::FieldMetadata& metadata) {
  if (metadata.vocabulary) return metadata.vocabulary->decode(ids_of(sample, field, metadata));
  if (!metadata.classes.empty() && !metadata.classes_are_values()) {
    Names names;
    for (const int64_t id : ids_of(sample, field, metadata)) names.push_back(metadata.classes[id]);
    return join(names, ", ");
  }
  if (sample.shard->layout(field).encoded) return image_text(sample.read(field).bytes);
  // Convert only the numbers that are shown: a 3D volume would take gigabytes as doubles.
  Value start = sample.shard->missing(field)
                    ? sample.shard->read_range(field, {.begin = sample.index, .end = sample.index + 1})
                    : sample.read(field);
  start.bytes.resize(std::min<size_t>(start.size(), kNumbersShown + 1) * size_of(start.element));
  std::vector<std::string> words;
  for (const double number : start.numbers()) {
    words.push_back(words.size() == kNumbersShown ? "..." : fmt::format("{:g}", number));
  }
  return join(words, " ");
}

Json lengths_of(const Dataset& data, size_t field) {
  std::map<int64_t, int64_t> counts;
  for (int64_t s = 0; s < data.shards(); ++s) {
    const auto shard = data.shard(s);
    for (int64_t i = 0; i < shard->size(); ++i) ++counts[shard->length(field, i)];
  }
  const int64_t shortest = counts.begin()->first;
  const int64_t longest = counts.rbegin()->first;
  const int64_t width = ceil_div(longest - shortest + 1, kHistogramBars);
  std::vector<int64_t> bars(((longest - shortest) / width) + 1);
  int64_t total = 0;
  for (const auto& [length, samples] : counts) {
    bars[(length - shortest) / width] += samples;
    total += length * samples;
  }
  Json histogram;
  for (int64_t i = 0; i < std::ssize(bars); ++i) {
    histogram.push_back({{"max", std::min(shortest + ((i + 1) * width) - 1, longest)}, {"samples", bars[i]}});
  }
  return {{"min", shortest},
          {"mean", static_cast<double>(total) / static_cast<double>(data.size())},
          {"max", longest},
          {"total", total},
          {"histogram", histogram}};
}

Json classes_of(const Dataset& data, size_t field, const shards::FieldMetadata& metadata) {
  std::vector<int64_t> counts(metadata.classes.size());
  for (int64_t position = 0; position < data.size(); ++position) {
    for (const int64_t id : ids_of(data.at(position), field, metadata)) ++counts[id];
  }
  Json classes = Json::array();
  for (size_t id = 0; id < counts.size(); ++id) {
    classes.push_back({{"name", metadata.classes[id]}, {"samples", counts[id]}});
  }
  return classes;
}

Json storage_json(const h5::ObjectInfo& values) {
  return {
      {"type", values.type},       {"shape", values.shape},
      {"layout", values.layout},   {"chunk", values.chunk},
      {"filters", values.filters}, {"bytes", values.stored_bytes < 0 ? Json() : Json(values.stored_bytes)}};
}

Json tensor_json(const std::string& name, const FieldLayout& layout) {
  Json tensor = {{"type", is_float(layout.element) ? "float32" : "int64"}, {"shape", Json::array({"batch"})}};
  if (layout.ragged) {
    tensor["shape"].push_back("length");
    tensor["lengths"] = name + "_length";
  }
  for (const int64_t extent : layout.shape) tensor["shape"].push_back(extent);
  return tensor;
}

std::string why_not_a_field(const shards::FileContents::Entry& entry, int64_t samples) {
  if (entry.values.kind == Kind::broken_link) return "it is a link to something that is missing";
  if (entry.values.kind != Kind::numbers) return "it " + entry.values.fault;
  if (!entry.samples) return "it has no axis to count samples";
  return fmt::format("it would have {}, not {}", pluralize(*entry.samples, "sample"), with_commas(samples));
}

Json describe_field(const Dataset& data, size_t field, const std::string& name) {
  const shards::FieldMetadata metadata = data.listing().metadata(name);
  const Sample first = data.at(0);
  const FieldLayout& layout = first.shard->layout(field);
  Json json = {{"type", name_of(layout.element)}, {"ragged", layout.ragged}, {"shape", layout.shape}};
  if (layout.ragged) json["length"] = lengths_of(data, field);
  if (metadata.vocabulary) {
    json["vocabulary"] = {{"kind", metadata.vocabulary->kind()}, {"size", metadata.size()}};
  }
  if (!metadata.classes.empty()) json["classes"] = classes_of(data, field, metadata);
  if (!metadata.columns.empty()) json["columns"] = metadata.columns;
  if (metadata.features && layout.ragged) {
    json["features"] = metadata.to_json()["features"];
    json["store"] = first.shard->audio(field) == nullptr ? "features" : "audio";
    json["hours"] = json["length"]["total"].get<double>() / (kFramesPerSecond * 3600);
  }
  json["first"] = sample_text(first, field, metadata);
  const h5::Reader reader(first.shard->path());
  json["storage"] = storage_json(reader.object_info(reader.is_group(name) ? name + "/values" : name));
  if (!layout.units.empty()) json["units"] = layout.units;
  json["tensor"] = tensor_json(name, layout);
  return json;
}

}  // namespace

Json inspect(const fs::path& path) {
  const shards::FileContents contents = contents_of(shards::DatasetFiles::find(path));
  const std::vector<int64_t> counts = contents.likeliest_sample_counts();
  const int64_t samples = counts.empty() ? 0 : counts.front();
  Names fields = contents.fields_with_samples(samples);
  std::map<std::string, std::string> faults;
  const auto data = open_readable_fields(path, fields, faults);
  const shards::DatasetFiles& listing = data->listing();
  uintmax_t bytes = 0;
  for (const fs::path& file : listing.files) bytes += fs::file_size(file);
  Json json = {{"path", path.string()}, {"samples", data->size()},  {"shards", data->shards()},
               {"bytes", bytes},        {"mixed", listing.mixed()}, {"fields", Json::object()}};
  for (size_t field = 0; field < fields.size() && data->size() > 0; ++field) {
    json["fields"][fields[field]] = describe_field(*data, field, fields[field]);
  }
  json["others"] = Json::object();
  for (const shards::FileContents::Entry& entry : contents.entries()) {
    if (std::ranges::binary_search(fields, entry.name)) continue;
    const std::string reason =
        faults.contains(entry.name) ? faults[entry.name] : why_not_a_field(entry, samples);
    Json& other = json["others"][entry.name] = {{"reason", reason}};
    if (entry.values.kind != Kind::broken_link) other["storage"] = storage_json(entry.values);
  }
  json["ambiguous"] = counts.size() > 1;
  return json;
}

}  // namespace dtrain::convert
