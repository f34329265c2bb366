#include "dtrain/shards/manifest.hpp"

#include <cmath>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::shards {
namespace {

constexpr std::string_view kFormatName = "dtrain-shards";
constexpr uintmax_t kMaxManifestBytes = uintmax_t{1} << 30;

/// Whether the text has "format": "dtrain-shards". It is not parsed, since a damaged manifest must count too.
bool names_our_format(std::string_view text) {
  const std::string value = fmt::format("\"{}\"", kFormatName);
  for (size_t at = text.find(value); at != std::string_view::npos; at = text.find(value, at + 1)) {
    const std::string_view before = trim(text.substr(0, at));
    if (before.ends_with(':') && trim(before.substr(0, before.size() - 1)).ends_with("\"format\"")) {
      return true;
    }
  }
  return false;
}

/// Reads a manifest, or only the start of one that is over the limit. Anything but a file gives "".
std::string manifest_text(const fs::path& path) {
  constexpr size_t kStartBytes = 4096;
  if (!fs::is_regular_file(path)) return "";
  if (fs::file_size(path) <= kMaxManifestBytes) return io::read_file(path);
  std::string start(kStartBytes, '\0');
  io::File(path, io::File::Mode::read).read_at(0, std::as_writable_bytes(std::span(start)));
  return start;
}

FeatureSettings features_from_json(const Json& json) {
  const FeatureSettings settings{.sample_rate = json.at("sample_rate"), .mel_bins = json.at("mel_bins")};
  if (!settings.is_in_range()) throw InputError("its feature settings are out of range");
  return settings;
}

Manifest from_json(const Json& json) {
  Manifest manifest;
  manifest.kind = json.at("kind");
  manifest.mixed = json.at("mixed");
  for (const Json& entry : json.at("shards")) {
    manifest.shards.push_back(
        {.file = entry.at("file"), .samples = entry.at("samples"), .checksum = entry.at("checksum")});
    if (manifest.shards.back().samples < 0) throw InputError("a shard's sample count is negative");
  }
  for (const auto& [name, metadata] : json.at("fields").items()) {
    manifest.fields[name] = FieldMetadata::from_json(metadata);
  }
  return manifest;
}

}  // namespace

FieldMetadata FieldMetadata::from_json(const Json& json) {
  FieldMetadata metadata;
  if (json.contains("vocabulary")) metadata.vocabulary = Vocabulary::from_json(json["vocabulary"]);
  metadata.classes = json.value("classes", std::vector<std::string>());
  metadata.columns = json.value("columns", std::vector<std::string>());
  metadata.column_means = json.value("column_means", std::vector<double>());
  metadata.name_column = json.value("name_column", "");
  metadata.scoring = json.value("scoring", "");
  metadata.category_ids = json.value("category_ids", std::vector<int64_t>());
  if (json.contains("features")) metadata.features = features_from_json(json["features"]);
  return metadata;
}

std::optional<int64_t> FieldMetadata::class_of(double stored) const {
  const int64_t count = std::ssize(classes);
  const bool is_id = stored >= 0 && stored < static_cast<double>(count) && stored == std::floor(stored);
  if (!classes_are_values()) return is_id ? std::optional(static_cast<int64_t>(stored)) : std::nullopt;
  const auto value_of = [](const std::string& name) { return parse_real(name).value_or(NAN); };
  const auto found = std::ranges::lower_bound(classes, stored, {}, value_of);
  if (found == classes.end() || value_of(*found) != stored) return std::nullopt;
  return found - classes.begin();
}

Json FieldMetadata::to_json() const {
  Json json = Json::object();
  if (vocabulary) json["vocabulary"] = vocabulary->to_json();
  if (!classes.empty()) json["classes"] = classes;
  if (!columns.empty()) json["columns"] = columns;
  if (!column_means.empty()) json["column_means"] = column_means;
  if (!name_column.empty()) json["name_column"] = name_column;
  if (!scoring.empty()) json["scoring"] = scoring;
  if (!category_ids.empty()) json["category_ids"] = category_ids;
  if (features) json["features"] = {{"sample_rate", features->sample_rate}, {"mel_bins", features->mel_bins}};
  return json;
}

bool Manifest::is_dtrain_manifest(const fs::path& file) { return names_our_format(manifest_text(file)); }

std::optional<Manifest> Manifest::read(const fs::path& folder) {
  const fs::path path = folder / kManifestName;
  const std::string text = manifest_text(path);
  if (!names_our_format(text)) return std::nullopt;
  int64_t version = 0;
  try {
    if (fs::file_size(path) > kMaxManifestBytes) throw InputError("it is over the limit of 1 GiB");
    const Json json = parse_json(text);
    version = json.at("format_version");
    if (version <= kShardFormatVersion) return from_json(json);
  } catch (const std::exception& error) {
    throw InputError("{} is damaged ({}). Copy it again, or shard the data again.", path.string(),
                     error.what());
  }
  throw InputError("{} has format version {}, and this dtrain reads up to {}. Use a newer dtrain.",
                   path.string(), version, kShardFormatVersion);
}

void Manifest::write(const fs::path& folder) const {
  Json json = {
      {"format", kFormatName}, {"format_version", kShardFormatVersion}, {"kind", kind}, {"mixed", mixed}};
  json["shards"] = Json::array();
  for (const Entry& entry : shards) {
    json["shards"].push_back(
        {{"file", entry.file}, {"samples", entry.samples}, {"checksum", entry.checksum}});
  }
  for (const auto& [name, metadata] : fields) json["fields"][name] = metadata.to_json();
  const std::string text = json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (text.size() > kMaxManifestBytes) {
    throw InputError("the vocabularies make {} larger than the limit of 1 GiB. Lower --vocab-size.",
                     kManifestName);
  }
  io::write_atomically(folder / kManifestName, text);
}

}  // namespace dtrain::shards
