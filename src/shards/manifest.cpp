#include "dtrain/shards/manifest.hpp"

#include "dtrain/core/error.hpp"

namespace dtrain::shards {
namespace {

constexpr std::string_view kFormatName = "dtrain-shards";
constexpr int kMaxNesting = 16;

bool names_our_format(std::string_view text) { return text.find(kFormatName) != std::string_view::npos; }

FeatureSettings features_from_json(const Json& json) {
  const FeatureSettings settings{.sample_rate = json.at("sample_rate"), .mel_bins = json.at("mel_bins")};
  if (settings.sample_rate < FeatureSettings::kMinSampleRate ||
      settings.sample_rate > FeatureSettings::kMaxSampleRate || settings.mel_bins < 1 ||
      settings.mel_bins > FeatureSettings::kMaxMelBins) {
    throw InputError("its feature settings are out of range");
  }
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
  metadata.category_ids = json.value("category_ids", std::vector<int64_t>());
  if (json.contains("features")) metadata.features = features_from_json(json["features"]);
  return metadata;
}

Json FieldMetadata::to_json() const {
  Json json = Json::object();
  if (vocabulary) json["vocabulary"] = vocabulary->to_json();
  if (!classes.empty()) json["classes"] = classes;
  if (!columns.empty()) json["columns"] = columns;
  if (!category_ids.empty()) json["category_ids"] = category_ids;
  if (features) json["features"] = {{"sample_rate", features->sample_rate}, {"mel_bins", features->mel_bins}};
  return json;
}

bool Manifest::is_dtrain_manifest(const fs::path& file) { return names_our_format(io::read_file(file)); }

std::optional<Manifest> Manifest::read(const fs::path& folder) {
  const fs::path path = folder / kManifestName;
  if (!fs::exists(path)) return std::nullopt;
  const std::string text = io::read_file(path);
  if (!names_our_format(text)) return std::nullopt;
  int64_t version = 0;
  try {
    const Json json = Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
      if (depth > kMaxNesting) throw InputError("it is nested more than {} deep", kMaxNesting);
      return true;
    });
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
  io::write_atomically(folder / kManifestName,
                       json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace dtrain::shards
