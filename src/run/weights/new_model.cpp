#include "run/weights/new_model.hpp"

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/pt2/archive.hpp"
#include "dtrain/run/advice.hpp"
#include "run/data/data_checks.hpp"
#include "run/data/image_levels.hpp"
#include "run/data/statistics.hpp"
#include "run/weights/initial_weights.hpp"

namespace dtrain::run {
namespace {

std::string read_script(const fs::path& file) {
  std::error_code error;
  if (fs::is_directory(file, error)) {
    throw InputError(
        "model.file: {} is a folder, but the model must be one file. Load the model in Python, as with "
        "from_pretrained, and write it with {}.",
        file.string(), pt2::kHowToExport);
  }
  if (!fs::is_regular_file(file, error)) {
    throw InputError("model.file: there is no file {}. Write it with {}, or with torch.jit.script.",
                     file.string(), pt2::kHowToExport);
  }
  if (!h5::is_hdf5(file)) return models::read_model_file(file);
  if (const auto script = checkpoint::read_header(file).script) return *script;
  throw InputError(
      "model.file: {} holds no model of your own. To start from its weights, give it in model.init.",
      file.string());
}

/// Weights that were trained on a field keep their scaling of it, and get none unless data.normalize asks.
void standardize(const tasks::ConfiguredTask& task, const DatasetInfo& train,
                 const std::optional<InitialWeights>& weights, DataSpec& spec, std::vector<Warning>& warnings,
                 const ProgressCallback& on_progress) {
  for (const size_t field : spec.all()) {
    if (task.may_standardize(spec.is_target(field)) || spec.fields[field].mean.empty()) continue;
    warnings.push_back(make_warning(
        "other_scale",
        "the weights in model.init were trained with {} standardised, and data.normalize turns that off, so "
        "they start out wrong. Leave data.normalize out to keep their scale.",
        excerpt(spec.fields[field].name)));
    spec.fields[field].mean.clear();
    spec.fields[field].deviation.clear();
  }
  for (const tasks::Standardization& wanted : task.standardizations(spec)) {
    const bool is_trained = weights && weights->keeps_layers_of(wanted.field);
    if (spec.fields[wanted.field].mean.empty() && (wanted.is_asked_for || !is_trained)) {
      measure_field(train, wanted, spec, on_progress);
    }
  }
}

RunModel build(const tasks::ConfiguredTask& task, const DataSpec& spec, const RunData& data,
               const mpi::Group& group) {
  check_data_fits(spec, data.train, group);
  for (const DatasetInfo& set : data.valid) check_data_fits(spec, set, group);
  RunModel model{.spec = spec};
  if (task.kind().counts_classes) {
    model.spec.fields[kTarget].class_counts = count_classes(data.train, spec.target(), group);
  }
  group.run_on_all([&] {
    task.check_augmentation(spec);
    model.task = task.make(model.spec, data.noise);
  });
  model.task->widen_ids(model.spec);
  model.outer_weights = models::outer_weights(model.task->model(), task.model());
  model.fields = model.task->describe_fields();
  if (model.fields.empty()) model.fields = task.describe_fields(spec);
  return model;
}

}  // namespace

RunModel build_new_model(const tasks::ConfiguredTask& task, const RunData& data, const mpi::Group& group,
                         std::vector<Warning>& warnings) {
  const ModelConfig& config = task.setup().model;
  if (!config.classes) check_no_stray_labels(data.train, group);
  if (!config.classes && config.init.empty()) group.run_on_all([&] { check_several_classes(data.train); });
  const auto valid = c10::fmap(data.valid, [](const DatasetInfo& set) { return set.spec; });
  DataSpec spec = task.spec_for_model(data.train.spec, valid);
  std::optional<InitialWeights> weights;
  std::string script;
  group.run_on_root([&] {
    const ProgressCallback on_progress = group.rank_status().progress_callback();
    if (!config.file.empty()) script = read_script(config.file);
    if (!config.init.empty()) weights.emplace(task, data.train, spec, on_progress);
    if (!config.file.empty()) task.find_waveform(script, spec);
    standardize(task, data.train, weights, spec, warnings, on_progress);
    if (spec.has_images()) choose_levels(data.train, spec, warnings, on_progress);
  });
  spec = DataSpec::from_json(mpi::read_on_root(group, [&] { return spec.to_json(); }));
  if (!config.file.empty()) {
    spec.script = std::make_shared<const std::string>(group.broadcast(std::move(script)));
  }

  RunModel model = build(task, spec, data, group);
  group.run_on_root([&] {
    // Only this rank reads an exported model's parameters, which the others get with the initial weights.
    auto* own = dynamic_cast<models::UserModel*>(&model.task->model());
    if (own != nullptr) own->read_parameters(config.file);
    model.task->check_new_model();
    if (weights) model.initial_weights = weights->load_into(model.task->model(), warnings);
    if (own != nullptr) own->check_has_parameters();
  });
  if (config.file.empty() && config.init.empty() && !config.freeze.empty()) {
    warnings.push_back(
        make_warning("frozen_random", "with no model.init, the weights in model.freeze stay random."));
  }
  return model;
}

bool has_batch_norm(const tasks::ConfiguredTask& task, const DataSpec* saved) {
  if (task.model() != nullptr) return task.model()->has_batch_norm;
  const ModelConfig& config = task.setup().model;
  if (saved != nullptr && saved->script) return models::trains_batch_norm(*saved->script, config);
  std::error_code absent;
  return fs::exists(config.file, absent) && models::trains_batch_norm(read_script(config.file), config);
}

RunModel rebuild_model(const tasks::ConfiguredTask& task, const DataSpec& saved, const RunData& data,
                       const mpi::Group& group, std::vector<Warning>& warnings) {
  group.run_on_root([&] {
    if (saved.script) append(warnings, warn_of_changed_model_file(task.setup().model.file, *saved.script));
  });
  return build(task, saved, data, group);
}

}  // namespace dtrain::run
