#include "run/initial_weights.hpp"

#include <ATen/ATen.h>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/checkpoint/safetensors.hpp"
#include "dtrain/checkpoint/store.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/core/patterns.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain::run {
namespace {

struct Source {
  fs::path path;
  std::map<std::string, at::Tensor> tensors;
  /// If the source is a checkpoint, the spec that names its classes and tokens.
  std::optional<DataSpec> data;
};

/// Reads the weights that the checkpoint's run validated: the moving average, if it used one.
Source from_checkpoint(const fs::path& path, const ProgressCallback& on_progress) {
  const checkpoint::CheckpointHeader header = checkpoint::read_header(path);
  Source source{.path = path, .data = DataSpec::from_json(header.data)};
  const auto read = [&](const char* group) {
    for (const auto& [name, tensor] : checkpoint::read_group(path, group, on_progress)) {
      source.tensors[name] = tensor;
    }
  };
  read("model");
  const config::Settings settings = config::parse_ini(header.config, path.string());
  const config::Setting* ema = config::last_setting(settings, "valid.ema");
  if (ema == nullptr || ema->value == "true") read("ema");
  return source;
}

Source read_source(const fs::path& given, const ProgressCallback& on_progress) {
  if (!fs::exists(given)) {
    throw InputError("model.init: there is no {}. Give a safetensors file, a checkpoint or a run's folder.",
                     given.string());
  }
  fs::path path = given;
  if (fs::is_directory(given)) {
    const bool is_from_a_hub = fs::exists(given / "model.safetensors") && !fs::exists(given / "checkpoints");
    path = is_from_a_hub ? given / "model.safetensors" : checkpoint::checkpoint_to_use(given);
  }
  if (h5::is_hdf5(path)) return from_checkpoint(path, on_progress);
  const NamedTensors tensors = checkpoint::read_safetensors(path, on_progress);
  return {.path = path, .tensors = {tensors.begin(), tensors.end()}};
}

/// Strips the prefixes that DistributedDataParallel and torch.compile add to every parameter's name.
std::string without_wrappers(std::string name, std::span<const std::string> own) {
  for (const std::string_view wrapper : {"module.", "_orig_mod.", "module."}) {
    if (name.starts_with(wrapper) && std::ranges::count(own, name) == 0) name.erase(0, wrapper.size());
  }
  return name;
}

struct Matching {
  std::vector<std::string> loaded;
  std::vector<std::string> missing;
  std::vector<std::string> reshaped;
  std::vector<std::string> unused;
};

Matching copy_matches(const Source& source, const NamedTensors& state, std::span<const std::string> fresh) {
  const std::vector<std::string> names = names_of(state);
  std::map<std::string, at::Tensor> offered;
  for (const auto& [name, tensor] : source.tensors) offered[without_wrappers(name, names)] = tensor;
  Matching matching;
  // Track tensors by identity, since a file may hold a tied tensor under only one of its names.
  std::set<const void*> done;
  for (const auto& [name, tensor] : state) {
    if (matches_any_pattern(fresh, name)) done.insert(tensor.unsafeGetTensorImpl());
  }
  for (const auto& [name, tensor] : state) {
    const auto entry = offered.extract(name);
    if (!entry || !done.insert(tensor.unsafeGetTensorImpl()).second) continue;
    const at::Tensor& values = entry.mapped();
    if (values.sizes() != tensor.sizes()) {
      matching.reshaped.push_back(fmt::format("{} ({} there, {} here)", name, shape_text(values.sizes()),
                                              shape_text(tensor.sizes())));
      continue;
    }
    if (values.isnan().any().item<bool>()) {
      throw InputError("model.init: {} in {} has NaN in it. Give other weights, or name it in model.fresh.",
                       name, source.path.string());
    }
    tensor.detach().copy_(values);
    matching.loaded.push_back(name);
  }
  for (const auto& [name, tensor] : state) {
    if (!done.contains(tensor.unsafeGetTensorImpl())) matching.missing.push_back(name);
  }
  for (const auto& [name, tensor] : offered) matching.unused.push_back(name);
  return matching;
}

std::string findings_of(const Matching& matching) {
  std::string text;
  const auto list = [&](const std::vector<std::string>& names, std::string_view what) {
    if (!names.empty()) text += fmt::format("\n  {} {}: {}", names.size(), what, join_abbreviated(names));
  };
  list(matching.reshaped, "of another shape");
  list(matching.missing, "not in the file");
  list(matching.unused, "not in the model");
  return text;
}

bool means_other_ids(const DataSpec& then, const DataSpec& now) {
  for (size_t i = 0; i < std::min(then.fields.size(), now.fields.size()); ++i) {
    const shards::FieldMetadata& before = then.fields[i].legend;
    const shards::FieldMetadata& after = now.fields[i].legend;
    if (before.size() > 0 && before.size() == after.size() && before != after) return true;
  }
  return false;
}

}  // namespace

std::string load_initial_weights(torch::nn::Module& model, const ModelConfig& config, const DataSpec& data,
                                 const ProgressCallback& on_progress, std::vector<Warning>& warnings) {
  const NamedTensors state = state_of(model);
  check_patterns("model.fresh", config.fresh, names_of(state));
  const Source source = read_source(config.init, on_progress);
  const Matching matching = copy_matches(source, state, config.fresh);
  const std::string file = source.path.string();
  // Allow a few tensors of another shape, as a new output layer has. Refuse more, since two different
  // networks share some shapes by chance.
  if (matching.loaded.empty() ||
      4 * (matching.reshaped.size() - std::min<size_t>(matching.reshaped.size(), 4)) >
          matching.loaded.size()) {
    throw InputError(
        "model.init: {} holds another model's weights: {} of this one's {} match.{}\nCheck the model's name "
        "and sizes, or name what is to start afresh in model.fresh.",
        file, matching.loaded.size(), pluralize(std::ssize(state), "tensor"), findings_of(matching));
  }
  if (const std::string findings = findings_of(matching); !findings.empty()) {
    warnings.push_back(
        {.kind = "unmatched_weights",
         .message = fmt::format(
             "not all of {} matches the model; the model's other tensors keep their initial values.{}", file,
             findings),
         .details = {
             {"reshaped", matching.reshaped}, {"missing", matching.missing}, {"unused", matching.unused}}});
  }
  if (source.data && config.fresh.empty() && means_other_ids(*source.data, data)) {
    warnings.push_back(
        make_warning("other_ids",
                     "{} was trained on as many classes or tokens, but on other ones. Shard the data with "
                     "--like, or name the layers that depend on them in model.fresh.",
                     file));
  }
  return fmt::format("{} of {} from {}", matching.loaded.size(),
                     pluralize(std::ssize(distinct(state)), "tensor"), file);
}

}  // namespace dtrain::run
