#include <boost/algorithm/hex.hpp>

#include "dtrain/checkpoint/safetensors.hpp"
#include "dtrain/inference/trained_model.hpp"
#include "dtrain/run/export_description.hpp"

namespace dtrain::inference {
namespace {

fs::path sentencepiece_path(fs::path out, std::string_view side) {
  return out.replace_extension(fmt::format(".{}.spm", side));
}

/// Refuses to replace a file unless an earlier export wrote it. Other programs write a model.json too.
void check_is_replaceable(const fs::path& out, const fs::path& description) {
  const std::string earlier = fs::exists(description) ? io::read_file(description) : "";
  if (fs::exists(description) && earlier.find(run::kExportFormat) == std::string::npos) {
    throw InputError(
        "the model's description would replace {}, which dtrain did not write. Give another --out.",
        description.string());
  }
  bool is_an_export = false;
  catch_exception([&] {
    // In version 1 of the format, only the JSON file shows that the weights beside it are an export.
    is_an_export = checkpoint::read_safetensors_metadata(out).contains(run::kExportMetadataKey) ||
                   parse_json(earlier).at("format_version") == 1;
  });
  for (const fs::path& file : {out, sentencepiece_path(out, "input"), sentencepiece_path(out, "target")}) {
    if (!fs::exists(file) || is_an_export || (file != out && !earlier.empty())) continue;
    throw InputError("{} exists, and is not an earlier export. Remove it, or give another --out.",
                     file.string());
  }
}

}  // namespace

std::vector<fs::path> export_model(const TrainedModel& model, const fs::path& out) {
  const fs::path description = fs::path(out).replace_extension(".json");
  check_is_replaceable(out, description);
  const std::unique_ptr<Task> task = model.load(c10::kCPU);
  if (out.has_parent_path()) io::make_folder(out.parent_path());
  Json json = run::describe_export(model.task, model.data, *task);
  json.update({{"step", model.step}, {"ema", model.uses_ema}, {"averaged", model.averaged}});
  NamedTensors tensors = models::with_adapters_merged(state_of(task->model()));
  if (const auto* own = dynamic_cast<const models::UserModel*>(&task->model())) {
    const std::set<std::string> left_out = own->non_persistent_buffers();
    std::erase_if(tensors, [&](const auto& named) { return left_out.contains(named.first); });
  }
  checkpoint::write_safetensors(out, tensors,
                                {{"format", "pt"}, {run::kExportMetadataKey, to_json_line(json)}});
  std::vector<fs::path> files = {out, description};

  for (const char* side : {"input", "target"}) {
    if (!json.contains(Json::json_pointer(fmt::format("/{}/vocabulary/sentencepiece_hex", side)))) continue;
    Json& vocabulary = json[side]["vocabulary"];
    const fs::path& file = files.emplace_back(sentencepiece_path(out, side));
    io::write_atomically(file, boost::algorithm::unhex(vocabulary["sentencepiece_hex"].get<std::string>()));
    vocabulary.erase("sentencepiece_hex");
    vocabulary["sentencepiece"] = file.filename().string();
  }
  io::write_atomically(description, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
  return files;
}

}  // namespace dtrain::inference
