#include "run/weights/source.hpp"

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/checkpoint/safetensors.hpp"
#include "dtrain/checkpoint/store.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/models/user_model.hpp"
#include "dtrain/run/config/plugins.hpp"
#include "dtrain/run/export_description.hpp"

namespace dtrain::run {
namespace {

fs::path find_weights(const fs::path& given) {
  if (!fs::exists(given)) {
    throw InputError(
        "model.init: there is no {}. Give a safetensors file, a checkpoint or a run's folder. dtrain "
        "downloads nothing.",
        given.string());
  }
  if (!fs::is_directory(given)) return given;
  if (!checkpoint::CheckpointStore(given).is_empty()) return checkpoint::checkpoint_to_use(given);
  if (fs::exists(given / "model.safetensors")) return given / "model.safetensors";
  if (!fs::exists(given / "config.json")) return checkpoint::checkpoint_to_use(given);
  throw InputError(
      "model.init: {} has its weights in several files, or in another format than model.safetensors. In "
      "Python, load the model and call safetensors.torch.save_model(model, 'model.safetensors').",
      given.string());
}

}  // namespace

WeightSource WeightSource::describe(const fs::path& given) {
  WeightSource source{.path = find_weights(given)};
  Json data;
  if (h5::is_hdf5(source.path)) {
    const checkpoint::CheckpointHeader header = checkpoint::read_header(source.path);
    source.settings = settings_in_checkpoint(header.config, source.path);
    if (header.script) source.settings.push_back({.key = "model.file", .value = source.path});
    data = header.data;
  } else {
    data = read_export_description(source.path);
    if (data.is_null()) return source;
  }
  try {
    source.data = DataSpec::from_json(data);
    if (source.settings.empty()) source.settings = settings_of_export(data, *source.data, source.path);
  } catch (const std::exception& error) {
    throw InputError("model.init: the description of {} is damaged ({}). Copy it again.",
                     source.path.string(), error.what());
  }
  return source;
}

TensorsByName WeightSource::read_tensors(const ProgressCallback& on_progress) const {
  TensorsByName tensors;
  const auto take = [&](const NamedTensors& read) {
    for (const auto& [name, tensor] : read) tensors[name] = tensor;
  };
  if (!h5::is_hdf5(path)) {
    take(checkpoint::read_safetensors(path, on_progress));
    return tensors;
  }
  take(checkpoint::read_group(path, "model", on_progress));
  if (config::last_value(settings, "valid.ema") != "false") {
    take(checkpoint::read_group(path, "ema", on_progress));
  }
  const NamedTensors merged = models::with_adapters_merged({tensors.begin(), tensors.end()});
  tensors.clear();
  take(merged);
  return tensors;
}

}  // namespace dtrain::run
