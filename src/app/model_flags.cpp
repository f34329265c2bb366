#include "model_flags.hpp"

#include "dtrain/run/config/plugins.hpp"
#include "dtrain/run/config/request.hpp"

namespace dtrain::app {
namespace {

/// Whether eval, predict and export may change a key, because it says how to run a model and not which model
/// it is. Among a task's own keys, those are the ones that are free on resume, such as decode.beam.
bool is_inference_key(const std::string& key) {
  constexpr std::array kKeys = {
      "data.input",  "data.target", "data.workers",  "batch.size",     "batch.tokens", "batch.seconds",
      "run.device",  "run.threads", "run.precision", "run.share_gpus", "run.timeout",  "valid.ema",
      "data.fields", "image.size",  "image.centre",  "image.shorter",  "model.ops",    "plugin"};
  config::Keys of_tasks;
  config::OwnSettings settings;
  config::declare_kinds(task_kinds(), of_tasks, settings);
  return std::ranges::count(kKeys, key) > 0 ||
         std::ranges::any_of(of_tasks.all(), [&](const config::Key& own) {
           return own.name == key && own.on_resume == config::OnResume::free;
         });
}

/// Chooses the `wanted` newest checkpoints for --average. An older checkpoint that was kept only for being
/// among the best does not count.
ChosenCheckpoint newest_checkpoints(const fs::path& run, int64_t wanted) {
  const checkpoint::CheckpointStore store(run);
  std::vector<int64_t> steps = store.steps();
  if (steps.empty()) {
    throw InputError("--average needs a run's folder with numbered checkpoints, which {} is not.",
                     run.string());
  }
  ChosenCheckpoint model{.saved = run::SavedRun::read(store.path_of(steps.back()))};
  const run::Progress& progress = model.saved.progress;
  std::set<int64_t> regular(progress.recent_saves.begin(), progress.recent_saves.end());
  // An older checkpoint has no list of recent saves, so take the last checkpoint.keep steps instead.
  if (regular.empty()) {
    regular.insert(steps.end() - std::min(std::ssize(steps), model.saved.config.checkpoint.keep),
                   steps.end());
  }
  for (const auto& [epoch, last_step] : progress.epoch_ends) regular.insert(last_step);
  regular.insert(steps.back());
  std::erase_if(steps, [&](int64_t step) { return !regular.contains(step); });
  const int64_t most = std::ssize(steps);
  if (wanted > most) {
    throw InputError(
        "--average {0} needs the {0} newest checkpoints, but {1} kept {2}. Give --average {2}, or train with "
        "checkpoint.keep {0} and a checkpoint.every that saves so many.",
        wanted, run.string(), most);
  }
  model.averaged.assign(steps.end() - wanted, steps.end());
  return model;
}

}  // namespace

config::Keys ModelFlags::keys() {
  config::Keys all = scratch_.keys();
  all.keep_if([](const config::Key& key) { return is_inference_key(key.name); });
  all.add("average", average_, "", "use the mean weights of this many of the run's newest checkpoints")
      .at_least(1);
  return all;
}

ChosenCheckpoint ModelFlags::read(const fs::path& run, const config::Settings& given) const {
  run::use_plugins(given);
  ChosenCheckpoint model =
      average_ ? newest_checkpoints(run, *average_)
               : ChosenCheckpoint{.saved = run::SavedRun::read(checkpoint::checkpoint_to_use(run))};
  run::Config& config = model.saved.config;
  // Forget the training run's device and threads, since the model may now be on another kind of machine.
  config.run.device.kind = "auto";
  config.run.device.threads.reset();
  config::Settings overrides = given;
  std::erase_if(overrides, [](const config::Setting& setting) { return !is_inference_key(setting.key); });
  const config::Settings recorded = config::parse_ini(config.ini(), model.saved.checkpoint.string());
  config.keys().apply(overrides);
  config.resolve();
  run::refuse_unusable_keys(config, recorded);
  return model;
}

ChosenCheckpoint ModelFlags::read_together(const fs::path& run, const config::Settings& given,
                                           const mpi::Group& group) const {
  ChosenCheckpoint model;
  group.run_on_all([&] { model = read(run, given); });
  const int64_t step = model.saved.progress.position.step;
  const bool same_step = group.all_reduce_max(step) == step;
  group.run_on_all([&] {
    if (same_step) return;
    throw Error("{} was replaced while the ranks read it. Give a numbered checkpoint.",
                model.saved.checkpoint.string());
  });
  return model;
}

inference::TrainedModel ChosenCheckpoint::model() const {
  return {.checkpoint = saved.checkpoint,
          .step = saved.progress.position.step,
          .averaged = averaged,
          .uses_ema = saved.config.validates_ema(),
          .task = saved.config.configured_task(),
          .data = saved.data,
          .batch = saved.config.batch,
          .workers = saved.config.data.workers};
}

}  // namespace dtrain::app
