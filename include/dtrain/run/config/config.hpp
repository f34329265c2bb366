#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/optim/optimizer.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/step/evaluator.hpp"

namespace dtrain {

/// Every setting of a run.
struct Config {
  std::string task;
  std::vector<fs::path> plugins;
  ModelConfig model;
  DataConfig data;
  ImageConfig image;
  AugmentConfig augment;
  BatchConfig batch;
  BucketConfig bucket;
  LossConfig loss;
  OptimConfig optim;
  ReduceConfig reduce;
  ScaleConfig scale;
  ScheduleConfig schedule;
  ValidConfig valid;
  RunConfig run;
  CheckpointConfig checkpoint;
  LogConfig log;
  /// The settings that tasks declare for themselves.
  OwnSettings of_tasks;

  /// Keys that read and write this very object.
  Keys keys();
  /// Fills in the defaults that depend on other keys. Throws InputError for what is missing or does not fit
  /// together.
  void resolve();

  /// As a run saves it: every key, with paths that hold from any folder, and nothing that is for one launch
  /// alone.
  [[nodiscard]] std::string ini() const;
  static Config from_file(const fs::path& path);
  /// The config in a checkpoint.
  static Config from_ini(const std::string& text, const fs::path& source);

  // The parts that other code needs, each gathered from the sections that it spans.

  [[nodiscard]] ConfiguredTask configured_task() const;
  /// It needs batch.lanes and scale.reference_batch to have been fitted to a launch.
  [[nodiscard]] PlanOptions plan_options() const;
  [[nodiscard]] RankingRule ranking_rule() const;
  [[nodiscard]] EvaluatorOptions evaluator_options() const;
  [[nodiscard]] bool validates_ema() const { return optim.ema > 0 && valid.ema; }
  /// The bytes that one gradient value takes in the all-reduce.
  [[nodiscard]] int64_t bytes_per_gradient() const;
};

}  // namespace dtrain
