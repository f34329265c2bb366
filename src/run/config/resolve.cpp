#include "run/config/resolve.hpp"

#include "dtrain/config/settings.hpp"
#include "dtrain/run/config/prepare.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/run/run_folder.hpp"

namespace dtrain::run {
namespace {

/// Makes `config` resume the run that had the config `saved`, whose lanes and reference batch it inherits
/// unless it sets its own. Throws InputError that lists the changed keys, if they would make it another run.
void continue_from(const Config& saved, Config& config, bool accept_changes, bool has_checkpoint) {
  if (accept_changes && !has_checkpoint) return;
  if (!config.batch.lanes) config.batch.lanes = saved.batch.lanes;
  if (has_checkpoint && config.batch.accumulate != saved.batch.accumulate &&
      config.batch.lanes == saved.batch.lanes) {
    throw InputError(
        "a resumed run keeps its {}, so another batch.accumulate would do nothing. To change the batch, give "
        "--batch.lanes.",
        pluralize(saved.batch.lanes.value_or(1), "lane"));
  }
  if (has_checkpoint && config.model.file.empty() != saved.model.file.empty()) {
    throw InputError("{} holds a run {} model.file. Leave that as it was, or give a new run.dir.",
                     config.run.dir.string(), saved.model.file.empty() ? "with no" : "with a");
  }
  if (has_checkpoint && (config.augment.mosaic > 0) != (saved.augment.mosaic > 0)) {
    throw InputError(
        "augment.mosaic decides how images are bucketed, so a run cannot turn it on or off. To end it early, "
        "lengthen augment.mosaic_off; or begin a new run from this one's weights, with model.init.");
  }
  const bool inherits_reference = !config.scale.reference_batch;
  if (inherits_reference) config.scale.reference_batch = saved.scale.reference_batch;

  Config before = saved;
  const config::Keys old_keys = before.keys();
  const config::Keys new_keys = config.keys();
  std::string changes;
  bool any_fixed = false;
  for (size_t i = 0; i < new_keys.all().size(); ++i) {
    const config::Key& key = new_keys.all()[i];
    const std::string was = old_keys.all()[i].write();
    const bool fixed = key.on_resume == config::OnResume::fixed && has_checkpoint;
    if (was == key.write() || key.on_resume == config::OnResume::free || (accept_changes && !fixed)) continue;
    changes += fmt::format("  {}: {} -> {}\n", key.name, excerpt(was), excerpt(key.write()));
    any_fixed |= fixed;
  }
  if (changes.empty()) {
    if (inherits_reference) check_reference_unit(saved, config);
    return;
  }
  throw InputError(
      "{} holds a run with other settings:\n{}{}", config.run.dir.string(), changes,
      any_fixed ? "Its checkpoint cannot go on with these. Leave them as they were, or give a new run.dir."
                : "Give --accept-changes to go on with the new ones, or a new run.dir to start afresh.");
}

/// Gives batch.lanes and scale.reference_batch their values for a launch of this size, where they have none.
/// Throws InputError if there are more ranks than lanes.
std::vector<Warning> fit_to_launch(Config& config, int64_t nodes, int64_t ranks, bool resuming) {
  std::vector<Warning> warnings;
  const bool lanes_given = config.batch.lanes.has_value();
  const int64_t lanes = config.batch.lanes.value_or(ranks * config.batch.accumulate);
  if (lanes < ranks && resuming) {
    throw InputError(
        "this run has batch.lanes {0}, too few for {1}: each rank needs a lane. Resume it on {0} or fewer, "
        "or give --batch.lanes {2} to go on with a larger batch.",
        lanes, pluralize(ranks, "rank"), ranks);
  }
  if (lanes < ranks) {
    throw InputError(
        "batch.lanes is {}, too few for {}: each rank needs a lane. Give --batch.lanes {}, or start fewer "
        "ranks.",
        lanes, pluralize(ranks, "rank"), ranks);
  }
  if (config.model.sync_norm && lanes != ranks) {
    throw InputError(
        "model.sync_norm needs one lane on each rank, but there are {} on {}. Start {}, or give "
        "--batch.lanes {} and a larger batch.size.",
        pluralize(lanes, "lane"), pluralize(ranks, "rank"), pluralize(lanes, "rank"), ranks);
  }
  if (!resuming && config.batch.accumulate > 1 && lanes != ranks * config.batch.accumulate) {
    warnings.push_back(make_warning(
        "accumulate_ignored",
        "batch.lanes is {}, so batch.accumulate has no effect. To use it, give --batch.lanes auto.", lanes));
  }
  config.batch.lanes = lanes;
  if (config.scale.reference_batch) return warnings;

  const int64_t reference = lanes * config.batch.budget() / (lanes_given ? 1 : nodes);
  config.scale.reference_batch = reference;
  if (lanes_given || nodes == 1) return warnings;
  warnings.push_back(make_warning("assumed_reference",
                                  "scale.reference_batch is not set, so optim.lr is taken to be tuned for "
                                  "one node's batch, {}. If it was tuned for another, say which.",
                                  pluralize(reference, config.batch.unit())));
  return warnings;
}

/// Whether the last launch already ran with these settings, and so had --accept-changes. That launch may have
/// died before it saved them in a checkpoint.
bool was_accepted(Config config) {
  return !catch_exception([&] {
    const Config launched =
        Config::from_settings(config::read_ini(RunFolder(config.run.dir).launched_path()));
    continue_from(launched, config, /*accept_changes=*/false, /*has_checkpoint=*/false);
  });
}

void check_same_data(const SavedRun& saved, const DatasetInfo& train) {
  if (saved.progress.fingerprint == train.fingerprint) return;
  throw InputError(
      "the training data has changed since {} was written.\n  then: {}\n  now:  {}, at {}\n"
      "Give the same data, or a new run.dir.",
      saved.checkpoint.string(), saved.progress.fingerprint, train.fingerprint, train.path.string());
}

}  // namespace

void resolve_fields(Config& config, const std::optional<SavedRun>& saved) {
  if (!task_kind(config.task).takes_all_fields() || !config.data.fields.empty()) return;
  config.data.fields =
      saved ? saved->config.data.fields
            : shards::Shard::sample_fields(shards::DatasetFiles::find(config.data.train).files.at(0));
  for (const std::string& name : config.data.fields) {
    if (name.find(',') == std::string::npos && trim(name) == name) continue;
    throw InputError(
        "data.fields cannot hold the name {}, with its comma or outer space. Rename that field, or list the "
        "others in data.fields.",
        excerpt(name));
  }
}

std::vector<Warning> resolve_for_launch(Request& request, const std::optional<SavedRun>& saved, int64_t nodes,
                                        int64_t ranks) {
  Config& config = request.config;
  if (saved) {
    continue_from(saved->config, config, request.accept_changes || was_accepted(config),
                  /*has_checkpoint=*/true);
  } else if (const RunFolder folder(config.run.dir); !config.run.dir.empty() && folder.holds_run()) {
    continue_from(Config::from_settings(config::read_ini(folder.config_path())), config,
                  request.accept_changes, /*has_checkpoint=*/false);
  }
  return fit_to_launch(config, nodes, ranks, saved.has_value());
}

DatasetInfo scan_training_set(const Config& config, const std::optional<SavedRun>& saved,
                              const mpi::Group& group, std::vector<Warning>& warnings) {
  const tasks::ConfiguredTask task = config.configured_task();
  DatasetInfo train = scan_dataset(config.data.train, task, group);
  if (saved) group.run_on_all([&] { check_same_data(*saved, train); });
  for (const auto& warning : {filter_by_length(train, task, config.batch, config.bucket, group),
                              warn_of_long_targets(train, config.bucket, group)}) {
    if (warning) warnings.push_back(*warning);
  }
  return train;
}

std::vector<DatasetInfo> scan_validation_sets(const Config& config, const mpi::Group& group) {
  const tasks::ConfiguredTask task = config.configured_task();
  std::vector<DatasetInfo> sets;
  if (!config.data.valid.empty()) sets.push_back(scan_dataset(config.data.valid, task, group));
  for (const ValidConfig::Set& set : config.valid.sets) sets.push_back(scan_dataset(set.path, task, group));
  return sets;
}

RunState start_or_resume(const std::optional<SavedRun>& saved, const Config& config, const DatasetInfo& train,
                         std::span<const DatasetInfo> valid) {
  const PlanOptions options = config.plan_options();
  if (!saved) {
    const Progress start{.fingerprint = train.fingerprint};
    return {.progress = start, .plan = Plan::make(options, train.histogram, start)};
  }
  RunState next = RunState::resume(saved->progress, saved->config.plan_options(), options, train.histogram);
  next.finished |= next.progress.stays_stopped_early(config.ranking_rule(),
                                                     valid.empty() ? "" : valid.front().fingerprint);
  return next;
}

Planner::Planner(Request request) : request_(std::move(request)) {
  Config& config = request_.config;
  if (std::error_code absent; fs::is_directory(config.run.dir, absent)) {
    const RunFolder folder(config.run.dir);
    folder.check_usable();
    const CheckpointSearch search = CheckpointSearch::find_newest(folder.checkpoints(), [] {});
    warnings_ = search.warnings;
    if (search.newest_intact) saved_ = SavedRun::read(*search.newest_intact);
  }
  resolve_fields(config, saved_);
  mpi::RankStatus status("");
  const mpi::Group alone = mpi::Group::single_process(status);
  train_ = scan_training_set(config, saved_, alone, warnings_);
  valid_ = scan_validation_sets(config, alone);
}

LaunchPlan Planner::at(int64_t nodes, int64_t ranks) const {
  Request request = request_;
  std::vector<Warning> warnings = warnings_;
  append(warnings, resolve_for_launch(request, saved_, nodes, ranks));
  const RunState next = start_or_resume(saved_, request.config, train_, valid_);
  append(warnings, next.plan.warnings());
  return {.nodes = nodes, .ranks = ranks, .state = next, .warnings = warnings};
}

}  // namespace dtrain::run
