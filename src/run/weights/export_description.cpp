#include "dtrain/run/export_description.hpp"

#include <boost/algorithm/hex.hpp>

#include "dtrain/checkpoint/safetensors.hpp"

namespace dtrain::run {
namespace {

/// Returns the values of the kinds' own keys that are in `section`, by their names within it.
template <class Kind>
Json own_values(std::span<const Kind> kinds, config::OwnSettings settings, const std::string& section) {
  config::Keys keys;
  config::declare_kinds(kinds, keys, settings);
  Json json = Json::object();
  for (const config::Key& key : keys.all()) {
    if (key.name.starts_with(section)) json[key.name.substr(section.size())] = key.write();
  }
  return json;
}

Json describe_model(const ModelConfig& model) {
  if (!model.file.empty()) return {{"file", model.file.filename().string()}};
  const ModelSizes sizes = model.sizes();
  Json json = {{"name", model.name},     {"width", sizes.width},      {"layers", sizes.layers},
               {"heads", sizes.heads},   {"ffn", sizes.ffn},          {"dropout", sizes.dropout},
               {"kernel", sizes.kernel}, {"channels", sizes.channels}};
  json.update(own_values(model_kinds(), model.own, "model."));
  json["options"] = sizes.options;
  return json;
}

/// The JSON file names its SentencePiece models, whereas a vocabulary is read from their bytes.
void read_sentencepiece_files(Json& description, const fs::path& folder) {
  for (const char* side : {"input", "target"}) {
    if (!description.contains(Json::json_pointer(fmt::format("/{}/vocabulary/sentencepiece", side)))) {
      continue;
    }
    Json& vocabulary = description[side]["vocabulary"];
    const fs::path name = vocabulary["sentencepiece"].get<std::string>();
    vocabulary["sentencepiece_hex"] = boost::algorithm::hex(io::read_file(folder / name.filename()));
  }
}

std::string as_setting(const Json& value) {
  if (value.is_string()) return value;
  const std::string text = value.dump();
  return value.is_array() ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

Json describe_export(const tasks::ConfiguredTask& configured, const DataSpec& data, const Task& task) {
  const TaskSetup& setup = configured.setup();
  Json json = {{"format", kExportFormat},
               {"format_version", 2},
               {"task", configured.kind().name},
               {"model", describe_model(setup.model)},
               {"decode", own_values(std::span(&configured.kind(), 1), setup.own, "decode.")}};
  json["model"].update(own_values(std::span(&configured.kind(), 1), setup.own, "model."));
  json.update(data.to_json());
  if (data.has_images()) json["image"] = setup.image.to_json();
  if (configured.kind().has_annotations()) json.erase("more_inputs");
  json.update(task.conventions());
  return json;
}

Json read_export_description(const fs::path& weights) {
  const std::map<std::string, std::string> metadata = checkpoint::read_safetensors_metadata(weights);
  const fs::path beside = fs::path(weights).replace_extension(".json");
  const bool is_inside = metadata.contains(kExportMetadataKey);
  if (!is_inside && !fs::is_regular_file(beside)) return nullptr;
  const std::string text = is_inside ? metadata.at(kExportMetadataKey) : io::read_file(beside);
  if (text.find(kExportFormat) == std::string::npos) return nullptr;
  try {
    Json description = parse_json(text);
    read_sentencepiece_files(description, weights.parent_path());
    return description;
  } catch (const std::exception& error) {
    throw InputError("the description in {} cannot be used ({}). Copy the whole export again.",
                     (is_inside ? weights : beside).string(), error.what());
  }
}

config::Settings settings_of_export(const Json& description, const DataSpec& data, const fs::path& weights) {
  config::Settings settings;
  const auto add = [&](const std::string& key, const std::string& value) {
    settings.push_back({.key = key, .value = value, .location = weights.string()});
  };
  add("task", description.at("task"));
  add("data.normalize", description.value("normalize", "none"));
  for (const std::string section : {"model", "image", "decode"}) {
    const Json values = description.value(section, Json::object());
    for (const auto& [name, value] : values.items()) {
      // The description has 0 for a size that the model lacks, and only the name of a user's file.
      const bool is_absent = section == "model" && (name == "file" || (value == 0 && name != "layers"));
      const bool has_no_effect = name == "shorter" && value == values.value("size", Json());
      if (!is_absent && !has_no_effect) add(fmt::format("{}.{}", section, name), as_setting(value));
    }
  }
  const auto inputs = c10::fmap(data.inputs(), [&](size_t field) { return data.fields[field].name; });
  const auto task = std::ranges::find(task_kinds(), description["task"].get<std::string>(), &TaskKind::name);
  add(data.has_target || (task != task_kinds().end() && task->continues_input()) ? "data.input"
                                                                                 : "data.fields",
      join(inputs, ", "));
  if (data.has_target) add("data.target", data.target().name);
  return settings;
}

}  // namespace dtrain::run
