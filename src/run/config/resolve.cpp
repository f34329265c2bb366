#include "run/config/resolve.hpp"

#include "dtrain/config/settings.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/run/config/plugins.hpp"
#include "dtrain/run/config/prepare.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/idle_keys.hpp"
#include "run/data/data_checks.hpp"
#include "run/data/fingerprint.hpp"
#include "run/data/several_datasets.hpp"
#include "run/weights/new_model.hpp"

namespace dtrain::run {
namespace {

/// Throws InputError for the changes that a checkpoint cannot follow, though their keys may change
/// otherwise.
void check_checkpoint_can_follow(const Config& saved, const Config& config) {
  if (config.model.file.empty() != saved.model.file.empty()) {
    throw InputError("{} holds a run {} model.file. Leave that as it was, or give a new run.dir.",
                     config.run.dir.string(), saved.model.file.empty() ? "with no" : "with a");
  }
  if (config.augment.slowest_speed() != saved.augment.slowest_speed()) {
    throw InputError(
        "the slowest of augment.speeds decides how utterances are bucketed, so it must stay at {}. To change "
        "it, begin a new run from this one's weights, with model.init.",
        saved.augment.slowest_speed());
  }
  if ((config.augment.mosaic > 0) != (saved.augment.mosaic > 0)) {
    throw InputError(
        "augment.mosaic decides how images are bucketed, so a run cannot turn it on or off. To end it early, "
        "lengthen augment.mosaic_off; or begin a new run from this one's weights, with model.init.");
  }
}

/// Makes `request` resume the run that had the config `saved`, whose lanes, reference batch and limit it
/// inherits unless it sets its own. Throws InputError that lists the changed keys, if they would make it
/// another run.
void continue_from(const Config& saved, Request& request, bool accept_changes, bool has_checkpoint) {
  Config& config = request.config;
  if (accept_changes && !has_checkpoint) return;
  if (!config.batch.lanes) config.batch.lanes = saved.batch.lanes;
  // The saved data.normalize is what auto came to, or has more than was asked for if model.init brought that.
  const bool was_widened = !saved.model.init.empty() && saved.data.normalizes(config.data.normalize);
  if (config.data.normalize == "auto" || was_widened) config.data.normalize = saved.data.normalize;
  if (has_checkpoint) check_checkpoint_can_follow(saved, config);
  const bool inherits_reference = !config.scale.reference_batch;
  if (inherits_reference) config.scale.reference_batch = saved.scale.reference_batch;
  const bool inherits_limit =
      !config.scale.max_batch && config::last_setting(request.flags, "scale.max_batch") == nullptr;
  if (inherits_limit) config.scale.max_batch = saved.scale.max_batch;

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
    if (inherits_limit) check_limit_unit(saved, config);
    return;
  }
  throw InputError(
      "{} holds a run with other settings:\n{}{}", config.run.dir.string(), changes,
      any_fixed ? "Its checkpoint cannot go on with these. Leave them as they were, or give a new run.dir."
                : "Give --accept-changes to go on with the new ones, or a new run.dir to start afresh.");
}

/// Returns the nodes or ranks that the job had before it lost some, which slurm/train.sh puts in `variable`.
/// A run that begins after the loss thus gets the lanes that it would have had.
int64_t before_node_loss(const char* variable, int64_t now) {
  const char* text = std::getenv(variable);
  return std::max(now, parse_integer(text == nullptr ? "" : text).value_or(now));
}

/// Gives batch.lanes and scale.reference_batch their values for a launch of this size, where they have none.
/// Throws InputError if there are more ranks than lanes.
std::vector<Warning> fit_to_launch(Config& config, int64_t nodes, int64_t ranks, bool resuming) {
  std::vector<Warning> warnings;
  const bool lanes_given = config.batch.lanes.has_value();
  const int64_t default_lanes = before_node_loss("DTRAIN_FULL_RANKS", ranks) * config.batch.accumulate;
  const int64_t lanes = config.batch.lanes.value_or(default_lanes);
  if (lanes > sampling::kMaxLanes) {
    throw InputError("batch.accumulate {} on {} makes {}, and the limit is {}. Lower it.",
                     config.batch.accumulate, pluralize(ranks, "rank"), pluralize(lanes, "lane"),
                     with_commas(sampling::kMaxLanes));
  }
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
  if (!resuming && config.batch.accumulate > 1 && lanes != default_lanes) {
    warnings.push_back(make_warning(
        "accumulate_ignored",
        "batch.lanes is {}, so batch.accumulate has no effect. To use it, give --batch.lanes auto.", lanes));
  }
  config.batch.lanes = lanes;
  if (config.scale.reference_batch) return warnings;

  nodes = before_node_loss("DTRAIN_FULL_NODES", nodes);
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
bool was_accepted(Request request) {
  return !catch_exception([&] {
    const Config launched =
        Config::from_settings(config::read_ini(RunFolder(request.config.run.dir).launched_path()));
    continue_from(launched, request, /*accept_changes=*/false, /*has_checkpoint=*/false);
  });
}

/// Lowering checkpoint.keep or checkpoint.keep_best deletes checkpoints, so only a flag of this command may.
std::vector<Warning> keep_as_many_checkpoints(const CheckpointConfig& saved, Request& request) {
  std::vector<Warning> warnings;
  const auto hold = [&](const char* key, int64_t& now, int64_t before) {
    if (now >= before || config::last_setting(request.flags, key) != nullptr) return;
    warnings.push_back(make_warning(
        "checkpoints_kept", "{0} stays at {1}, as the run had it. To delete checkpoints, give --{0} {2}.",
        key, before, now));
    now = before;
  };
  hold("checkpoint.keep", request.config.checkpoint.keep, saved.keep);
  hold("checkpoint.keep_best", request.config.checkpoint.keep_best, saved.keep_best);
  return warnings;
}

/// A run that began when decode.max_extra was 10 by default keeps that, though its config file leaves it out.
void keep_decoding_limit(Config saved, Request& request) {
  const std::string key = "decode.max_extra";
  const config::Keys keys = request.config.keys();
  if (saved.keys().value_of(key) == "10" && keys.value_of(key) == "auto" &&
      config::last_setting(request.flags, key) == nullptr) {
    keys.apply({{.key = key, .value = "10"}});
  }
}

/// A run that began before there were limits keeps its batch, though its config file may now state one.
std::vector<Warning> keep_lack_of_limit(const SavedRun& saved, Request& request) {
  if (saved.progress.max_batch || saved.config.scale.max_batch || saved.is_branch ||
      config::last_setting(request.flags, "scale.max_batch") != nullptr) {
    return {};
  }
  const int64_t stated =
      std::exchange(request.config.scale.max_batch, std::nullopt).value_or(schedule::ScaleConfig::kNoLimit);
  if (stated == schedule::ScaleConfig::kNoLimit) return {};
  return {make_warning("idle_key",
                       "this run began with no limit to its batch, and goes on with none. To set one, give "
                       "--scale.max_batch {}.",
                       stated)};
}

/// Warns of the keys that were changed, but that only a new run uses.
std::vector<Warning> warn_of_keys_for_new_runs(const Config& saved, const Config& config, bool is_branch) {
  std::vector<Warning> warnings;
  const auto is_new = [](const fs::path& now, const fs::path& before) {
    return !now.empty() && !is_saved_path(now, before);
  };
  if (!is_branch && is_new(config.run.from, saved.run.from)) {
    warnings.push_back(make_warning(
        "idle_key", "run.from has no effect on a run that has begun. Give a new run.dir to use it."));
  }
  if (is_new(config.model.init, saved.model.init)) {
    warnings.push_back(make_warning(
        "idle_key", "model.init has no effect on a run that has begun. Give a new run.dir to use it."));
  }
  if (config.batch.accumulate != saved.batch.accumulate && config.batch.lanes == saved.batch.lanes) {
    warnings.push_back(make_warning("accumulate_ignored",
                                    "a resumed run keeps its {}, so batch.accumulate has no effect. To "
                                    "change the batch, give --batch.lanes.",
                                    pluralize(saved.batch.lanes.value_or(1), "lane")));
  }
  return warnings;
}

/// Whether the two configs would give one model the same score on one validation set.
bool score_alike(Config before, Config after) {
  const config::Keys old_keys = before.keys();
  const config::Keys new_keys = after.keys();
  const std::string_view keys =
      "decode.beam decode.length_penalty decode.max_ratio decode.max_extra decode.overlap valid.bleu_tokens "
      "loss.name loss.delta image.size image.shorter image.centre image.mean image.std";
  const auto unusable = after.configured_task().unusable_keys();
  return std::ranges::all_of(split(keys, " "), [&](std::string_view name) {
    const std::string key(name);
    return unusable.contains(key) || old_keys.value_of(key) == new_keys.value_of(key);
  });
}

bool was_scored_on(const Config& saved, const fs::path& path) {
  const auto is_path = [&](const fs::path& other) { return is_saved_path(path, other); };
  return is_path(saved.data.valid) || std::ranges::any_of(saved.valid.sets, is_path, &ValidConfig::Set::path);
}

/// Returns the limit before it is fitted to the lanes. With auto, a run keeps the limit that it has, or its
/// lack of one, unless the reference batch is now another.
std::optional<int64_t> stated_limit(const Config& config, const std::optional<SavedRun>& saved,
                                    const DatasetInfo& train) {
  const schedule::ScaleConfig& scale = config.scale;
  if (scale.max_batch == schedule::ScaleConfig::kNoLimit) return std::nullopt;
  if (scale.max_batch) return scale.max_batch;
  if (!saved || saved->config.scale.max_batch) return config.auto_max_batch(train.histogram);
  const Progress& progress = saved->progress;
  if (!progress.max_batch || (saved->config.batch.unit() == config.batch.unit() &&
                              saved->config.scale.reference_batch == scale.reference_batch)) {
    return progress.max_batch_raised_from ? progress.max_batch_raised_from : progress.max_batch;
  }
  return config.auto_max_batch(train.histogram);
}

void check_same_data(const SavedRun& saved, const DatasetInfo& train) {
  if (is_same_data(saved.progress.fingerprint, train.fingerprint)) return;
  throw InputError(
      "the training data has changed since {} was written.\n  then: {}\n  now:  {}, at {}\n"
      "Give the same data{}. To train these weights on other data, give a new run.dir and --model.init.",
      saved.checkpoint.string(), saved.progress.fingerprint, train.fingerprint, train.path.string(),
      train.parts.size() > 1 ? ", in the same order" : "");
}

void check_can_be_listed(const std::string& field) {
  if (field.find(',') == std::string::npos && trim(field) == field) return;
  throw InputError(
      "data.fields cannot hold the name {}, with its comma or outer space. Rename that field, or list the "
      "others in data.fields.",
      excerpt(field));
}

}  // namespace

void resolve_fields(Request& request, const std::optional<SavedRun>& saved, const mpi::Group& group) {
  split_training_set(request, group);
  inherit_field_names(request, group);
  Config& config = request.config;
  if (!task_kind(config.task).takes_all_fields() || !config.data.fields.empty()) return;
  const Json found = mpi::read_on_root(group, [&] {
    const std::vector<std::string> names =
        saved ? saved->config.data.fields
              : shards::Shard::sample_fields(shards::DatasetFiles::find(config.data.train.at(0)).files.at(0));
    std::ranges::for_each(names, check_can_be_listed);
    return Json(names);
  });
  config.data.fields = found.get<std::vector<std::string>>();
}

std::vector<Warning> resolve_for_launch(Request& request, const std::optional<SavedRun>& saved, int64_t nodes,
                                        int64_t ranks) {
  Config& config = request.config;
  std::vector<Warning> warnings = warn_of_idle_keys(config, saved ? saved->config : Config());
  if (saved) {
    keep_decoding_limit(saved->config, request);
    append(warnings, keep_lack_of_limit(*saved, request));
    // Nothing is at stake in a new folder, and a change is what run.from is for.
    continue_from(saved->config, request, saved->is_branch || request.accept_changes || was_accepted(request),
                  /*has_checkpoint=*/true);
    append(warnings, warn_of_keys_for_new_runs(saved->config, config, saved->is_branch));
    if (!saved->is_branch) append(warnings, keep_as_many_checkpoints(saved->config.checkpoint, request));
  } else if (const RunFolder folder(config.run.dir); !config.run.dir.empty() && folder.holds_run()) {
    continue_from(Config::from_settings(read_config_file(folder.config_path())), request,
                  request.accept_changes, /*has_checkpoint=*/false);
  }
  append(warnings, fit_to_launch(config, nodes, ranks, saved.has_value()));
  return warnings;
}

DatasetInfo scan_training_set(const Config& config, const std::optional<SavedRun>& saved,
                              const mpi::Group& group, std::vector<Warning>& warnings) {
  const tasks::ConfiguredTask task = config.configured_task();
  LongTargets long_targets;
  group.run_on_all([&] { check_weight_count(config.data.weights, config.data.train); });
  DatasetInfo train = scan_datasets(config.data.train, task, group, [&](const auto& shard, int64_t) {
    task.check_keeps_audio(*shard);
    long_targets.add(shard, task.kind(), config.bucket);
  });
  if (saved) group.run_on_all([&] { check_same_data(*saved, train); });
  for (const auto& warning :
       {filter_by_length(train, task, config.batch, config.bucket, group), long_targets.warning(group)}) {
    if (warning) warnings.push_back(*warning);
  }
  group.run_on_all([&] { apply_weights(config.data.weights, train); });
  return train;
}

std::vector<DatasetInfo> scan_validation_sets(const Config& config, const std::optional<SavedRun>& saved,
                                              const DatasetInfo& train, const mpi::Group& group,
                                              std::vector<Warning>& warnings) {
  std::vector<DatasetInfo> sets;
  if (config.data.valid.empty()) return sets;
  const tasks::ConfiguredTask task = config.configured_task();
  OverlapFinder overlaps(train, group.rank_status());
  const auto scan = [&](const fs::path& path, std::string_view key) {
    const DatasetInfo& set = sets.emplace_back(scan_dataset(path, task, group));
    group.run_on_root([&] {
      const std::optional<OverlapFinder::Overlap> overlap = overlaps.find(set, key);
      if (!overlap) return;
      // A run that began with this overlap has learnt those samples already, and must stay able to resume.
      if (!overlap->is_whole_dataset && (!saved || !was_scored_on(saved->config, path))) {
        throw InputError("{}", overlap->message);
      }
      warnings.push_back({.kind = "not_held_out", .message = overlap->message});
    });
  };
  scan(config.data.valid, "data.valid");
  for (const ValidConfig::Set& set : config.valid.sets) scan(set.path, "valid.sets");
  return sets;
}

BatchLimit resolve_batch_limit(const Config& config, const std::optional<SavedRun>& saved,
                               const DatasetInfo& train, int64_t ranks_per_node, const mpi::Group& group) {
  BatchLimit limit{.batch = stated_limit(config, saved, train),
                   .is_auto = !config.scale.max_batch,
                   .ranks_per_node = ranks_per_node};
  // Rank 0 decides, since only it may be able to read model.file.
  group.run_on_root([&] {
    limit = fit_to_lanes(limit, config.batch, train.histogram.rbegin()->first, [&] {
      return !config.model.sync_norm &&
             has_batch_norm(config.configured_task(), saved ? &saved->data : nullptr);
    });
  });
  group.broadcast(std::as_writable_bytes(std::span(&limit, 1)));
  return limit;
}

RunState start_or_resume(const std::optional<SavedRun>& saved, const Config& config, const BatchLimit& limit,
                         const DatasetInfo& train, std::span<const DatasetInfo> valid) {
  const PlanOptions options = config.plan_options(limit);
  if (!saved) {
    const Progress start{.max_batch = limit.batch,
                         .max_batch_raised_from = limit.raised_from,
                         .fingerprint = train.fingerprint};
    return {.progress = start, .plan = Plan::make(options, train.histogram, start)};
  }
  const PlanOptions old = saved->config.plan_options({.batch = saved->progress.max_batch});
  RunState next =
      RunState::resume(saved->progress, old, train.weighted_histogram(old.weights), options, train.histogram);
  Progress& progress = next.progress;
  progress.max_batch = limit.batch;
  progress.max_batch_raised_from = limit.raised_from;
  progress.fingerprint = train.fingerprint;
  if (!score_alike(saved->config, config)) progress.best.retire(progress.position.step);
  next.finished |=
      progress.stays_stopped_early(config.ranking_rule(), valid.empty() ? "" : valid.front().fingerprint);
  if (next.finished && saved->is_branch) {
    throw InputError(
        "run.from: {} is at the end of its schedule. Give a longer --schedule.length, or an earlier "
        "checkpoint.",
        saved->checkpoint.string());
  }
  // With no validation, the newest weights are the ones to use. The best so far stays on disk.
  if (valid.empty() && !next.finished) progress.best.use_basis("");
  return next;
}

}  // namespace dtrain::run
