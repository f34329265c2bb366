#include <boost/algorithm/hex.hpp>

#include "dtrain/checkpoint/safetensors.hpp"
#include "dtrain/inference/trained_model.hpp"

namespace dtrain::inference {
namespace {

constexpr std::string_view kFormatName = "dtrain-export";

Json describe_model(const ModelConfig& model) {
  if (!model.file.empty()) return {{"file", model.file.filename().string()}};
  const ModelSizes sizes = model.sizes();
  Json json = {{"name", model.name},     {"width", sizes.width},      {"layers", sizes.layers},
               {"heads", sizes.heads},   {"ffn", sizes.ffn},          {"dropout", sizes.dropout},
               {"kernel", sizes.kernel}, {"channels", sizes.channels}};
  config::Keys own_keys;
  config::OwnSettings own = model.own;
  config::declare_kinds(model_kinds(), own_keys, own);
  for (const config::Key& key : own_keys.all()) json[key.name.substr(key.name.find('.') + 1)] = key.write();
  json["options"] = sizes.options;
  return json;
}

Json describe(const TrainedModel& model, const Task& task) {
  const TaskSetup& setup = model.task.setup();
  Json json = {{"format", kFormatName},
               {"format_version", 1},
               {"task", model.task.kind().name},
               {"step", model.step},
               {"ema", model.uses_ema},
               {"averaged", model.averaged},
               {"model", describe_model(setup.model)}};
  json.update(model.data.to_json());
  if (model.data.has_images()) json["image"] = setup.image.to_json();
  if (model.task.kind().has_annotations()) json.erase("more_inputs");
  json.update(task.conventions());
  return json;
}

/// Refuses to overwrite a JSON file that dtrain did not export, since other programs write a model.json too.
void check_is_ours(const fs::path& path) {
  if (!fs::exists(path) || io::read_file(path).find(kFormatName) != std::string::npos) return;
  throw InputError(
      "the model's description would replace {}, which dtrain did not write. Give another --out.",
      path.string());
}

}  // namespace

std::vector<fs::path> export_model(const TrainedModel& model, const fs::path& out) {
  const fs::path description = fs::path(out).replace_extension(".json");
  check_is_ours(description);
  if (fs::exists(out) && !fs::exists(description)) {
    throw InputError("{} exists, and is not an earlier export. Remove it, or give another --out.",
                     out.string());
  }
  const std::unique_ptr<Task> task = model.load(c10::kCPU);
  if (out.has_parent_path()) io::make_folder(out.parent_path());
  checkpoint::write_safetensors(out, state_of(task->model()), {{"format", "pt"}});
  std::vector<fs::path> files = {out, description};

  Json json = describe(model, *task);
  for (const char* side : {"input", "target"}) {
    if (!json.contains(Json::json_pointer(fmt::format("/{}/vocabulary/sentencepiece_hex", side)))) continue;
    Json& vocabulary = json[side]["vocabulary"];
    const fs::path& file = files.emplace_back(fs::path(out).replace_extension(fmt::format(".{}.spm", side)));
    io::write_atomically(file, boost::algorithm::unhex(vocabulary["sentencepiece_hex"].get<std::string>()));
    vocabulary.erase("sentencepiece_hex");
    vocabulary["sentencepiece"] = file.filename().string();
  }
  io::write_atomically(description, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
  return files;
}

}  // namespace dtrain::inference
