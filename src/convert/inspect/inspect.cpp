#include "dtrain/convert/inspect.hpp"

#include <algorithm>
#include <map>

#include "dataset_reading.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/images/format.hpp"
#include "dtrain/shards/dataset.hpp"
#include "storage_report.hpp"

namespace dtrain {
namespace {

constexpr size_t kNumbersShown = 8;
constexpr size_t kClassesShown = 20;
constexpr int64_t kHistogramBars = 10;

using Names = std::vector<std::string>;

/// Moves the fields that some file lacks, or that cannot be opened, to `faults`. That is an error only of
/// `input` and `target`, or if no field is left.
std::unique_ptr<Dataset> open_what_opens(const fs::path& path, Names& fields,
                                         std::map<std::string, std::string>& faults) {
  std::unique_ptr<Dataset> data;
  const std::exception_ptr failure = attempt([&] { data = Dataset::open(path, fields); });
  if (!failure) return data;
  // Each field is held against the first that opens, since they must agree in every file.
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

std::string picture_text(std::span<const std::byte> bytes) {
  try {
    const images::Size size = images::EncodedPicture(bytes).decode().size();
    return fmt::format("{} of {} by {} pixels", images::format_of(bytes), size.width, size.height);
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string shown(const Sample& sample, size_t field, const Legend& legend) {
  if (legend.vocabulary) return legend.vocabulary->decode(ids_of(sample, field, legend));
  if (!legend.classes.empty()) {
    Names names;
    for (const int64_t id : ids_of(sample, field, legend)) names.push_back(legend.classes[id]);
    return join(names, ", ");
  }
  if (sample.shard->layout(field).encoded) return picture_text(sample.read(field).bytes);
  // A volume would take gigabytes as doubles.
  Value start = sample.read(field);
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

Json classes_of(const Dataset& data, size_t field, const Legend& legend) {
  std::vector<int64_t> counts(legend.classes.size());
  for (int64_t position = 0; position < data.size(); ++position) {
    for (const int64_t id : ids_of(data.at(position), field, legend)) ++counts[id];
  }
  Json classes = Json::array();
  for (size_t id = 0; id < counts.size(); ++id) {
    classes.push_back({{"name", legend.classes[id]}, {"samples", counts[id]}});
  }
  return classes;
}

Json describe_field(const Dataset& data, size_t field, const std::string& name) {
  const Legend legend = data.listing().legend(name);
  const Sample first = data.at(0);
  const FieldLayout& layout = first.shard->layout(field);
  Json json = {{"type", name_of(layout.element)}, {"ragged", layout.ragged}, {"shape", layout.shape}};
  if (layout.ragged) json["length"] = lengths_of(data, field);
  if (legend.vocabulary) json["vocabulary"] = {{"kind", legend.vocabulary->kind()}, {"size", legend.size()}};
  if (!legend.classes.empty()) json["classes"] = classes_of(data, field, legend);
  if (!legend.columns.empty()) json["columns"] = legend.columns;
  if (legend.features && layout.ragged) {
    json["features"] = legend.to_json()["features"];
    json["hours"] = json["length"]["total"].get<double>() / (kFramesPerSecond * 3600);
  }
  json["first"] = shown(first, field, legend);
  json["storage"] =
      storage_json(h5::Reader(first.shard->path()).item(layout.ragged ? name + "/values" : name));
  json["tensor"] = tensor_json(name, layout);
  return json;
}

std::string histogram_text(const Json& bars) {
  constexpr int64_t kLongestBar = 40;
  int64_t most = 1;
  for (const Json& bar : bars) most = std::max<int64_t>(most, bar["samples"]);
  std::string text;
  for (const Json& bar : bars) {
    const int64_t samples = bar["samples"];
    text += fmt::format("    up to {:>9} {:>11}  {}\n", with_commas(bar["max"]), with_commas(samples),
                        std::string(ceil_div(kLongestBar * samples, most), '#'));
  }
  return bars.size() > 1 ? text : "";
}

std::string field_text(const std::string& name, const Json& field) {
  const auto shape = field["shape"].get<std::vector<int64_t>>();
  std::string text =
      fmt::format("\n{}: {}{}{}\n", name, field["ragged"].get<bool>() ? "ragged " : "",
                  field["type"].get<std::string>(), shape.empty() ? "" : " " + shape_text(shape));
  text += fmt::format("  stored as   {}\n  your model  {}\n", storage_text(field["storage"]),
                      tensor_text(field["tensor"]));
  if (field.contains("length")) {
    const Json& length = field["length"];
    text += fmt::format("  length      {} to {}, mean {:.1f}\n", length["min"].get<int64_t>(),
                        length["max"].get<int64_t>(), length["mean"].get<double>());
    text += histogram_text(length["histogram"]);
  }
  if (field.contains("columns")) {
    text += fmt::format("  columns     {}\n", some_of(field["columns"].get<Names>()));
  }
  if (field.contains("features")) {
    text += fmt::format("  sound       {:.3f} hours at {} Hz, in {}\n", field["hours"].get<double>(),
                        with_commas(field["features"]["sample_rate"]),
                        counted(field["features"]["mel_bins"], "mel bin"));
  }
  if (field.contains("vocabulary")) {
    text += fmt::format("  vocabulary  {} ({})\n", counted(field["vocabulary"]["size"], "token"),
                        field["vocabulary"]["kind"].get<std::string>());
  }
  const Json classes = field.value("classes", Json::array());
  for (size_t id = 0; id < std::min(classes.size(), kClassesShown); ++id) {
    text += fmt::format("  class {:<5} {:>9}  {}\n", id, with_commas(classes[id]["samples"]),
                        classes[id]["name"].get<std::string>());
  }
  if (classes.size() > kClassesShown) {
    text += fmt::format("  and {} more classes\n", classes.size() - kClassesShown);
  }
  return text + fmt::format("  first       {}\n", excerpt(field["first"].get<std::string>()));
}

}  // namespace

Json inspect(const fs::path& path) {
  const Contents contents = contents_of(Listing::of(path));
  const std::vector<int64_t> counts = contents.likeliest_counts();
  const int64_t samples = counts.empty() ? 0 : counts.front();
  Names fields = contents.fields_with(samples);
  std::map<std::string, std::string> faults;
  const auto data = open_what_opens(path, fields, faults);
  const Listing& listing = data->listing();
  uintmax_t bytes = 0;
  for (const fs::path& file : listing.files) bytes += fs::file_size(file);
  Json json = {{"path", path.string()}, {"samples", data->size()},  {"shards", data->shards()},
               {"bytes", bytes},        {"mixed", listing.mixed()}, {"fields", Json::object()}};
  for (size_t field = 0; field < fields.size() && data->size() > 0; ++field) {
    json["fields"][fields[field]] = describe_field(*data, field, fields[field]);
  }
  json["others"] = Json::object();
  for (const Contents::Entry& entry : contents.entries()) {
    if (std::ranges::binary_search(fields, entry.name)) continue;
    const std::string reason =
        faults.contains(entry.name) ? faults[entry.name] : why_no_field(entry, samples);
    json["others"][entry.name] = left_out_json(entry, reason);
  }
  json["ambiguous"] = counts.size() > 1;
  return json;
}

std::string inspection_text(const Json& inspection) {
  std::string text =
      fmt::format("{}: {} in {}, {:.1f} MB, {}\n", inspection["path"].get<std::string>(),
                  counted(inspection["samples"], "sample"), counted(inspection["shards"], "shard"),
                  inspection["bytes"].get<double>() / 1e6,
                  inspection["mixed"].get<bool>() ? "mixed" : "not known to be mixed");
  for (const auto& [name, field] : inspection["fields"].items()) text += field_text(name, field);
  for (const auto& [name, entry] : inspection["others"].items()) text += left_out_text(name, entry);
  if (inspection["ambiguous"].get<bool>()) {
    text += "\nAs many datasets have another count of samples. To train, name the fields that you mean.\n";
  }
  return text;
}

}  // namespace dtrain
