#pragma once

#include "dtrain/run/run.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/step/evaluator.hpp"
#include "dtrain/step/step.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::train {

struct ReplicaOptions {
  /// `Replica` fills in `step.distribution` itself.
  step::StepOptions step;
  sampling::BatchConfig batch;
  run::ReduceConfig reduce;
  int64_t seed = 0;
  bool reproducible = false;
  bool sync_norm = false;
};

/// The settings of the training loop. Each of the loop's parts is given only those that it needs.
struct TrainOptions {
  ReplicaOptions replica;
  run::RunConfig run;
  run::DataConfig data;
  run::ValidConfig valid;
  run::CheckpointConfig checkpoint;
  run::LogConfig log;
  run::RankingRule ranking;
  step::EvaluatorOptions evaluator;
  /// The value of augment.mosaic_off: how long the run trains without mosaic at its end.
  Duration mosaic_off;
  bool has_plugins = false;
  /// Whether image.train_size differs from image.size.
  bool has_two_image_sizes = false;
  /// The banner shows the model's name, and the `start` event the size of an all-reduce.
  std::string model_name;
  int64_t bytes_per_gradient = 0;
  /// Returns the text of config.ini, once the run's folder is known.
  std::function<std::string(const fs::path& dir)> config_ini;
  /// Called on all ranks once start-up is over, before the run's folder is changed. If it returns false, the
  /// launch ends there.
  std::function<bool()> may_begin;
};

/// Returns how this rank shows its progress, if log.progress is `wanted`.
telemetry::Console::Style console_style(const std::string& wanted, const mpi::Group& group);

/// Runs one launch of a prepared run: opens its folder, trains until the schedule ends or the job must stop,
/// and records how it ended. `launch` started with the program. Collective: all ranks must call it.
void train(run::Run& run, const TrainOptions& options, mpi::World& world, Stopwatch launch);

}  // namespace dtrain::train
