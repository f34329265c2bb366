#pragma once

#include "dtrain/optim/optimizer.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/step/evaluator.hpp"

namespace dtrain::run {

/// Every setting of a run.
struct Config {
  std::string task;
  std::vector<fs::path> plugins;
  ModelConfig model;
  DataConfig data;
  loader::ImageConfig image;
  loader::AugmentConfig augment;
  sampling::BatchConfig batch;
  sampling::BucketConfig bucket;
  LossConfig loss;
  optim::OptimConfig optim;
  ReduceConfig reduce;
  schedule::ScaleConfig scale;
  schedule::ScheduleConfig schedule;
  ValidConfig valid;
  RunConfig run;
  CheckpointConfig checkpoint;
  LogConfig log;
  /// The settings that tasks declare for themselves.
  config::OwnSettings task_settings;

  /// Returns keys that read and write this object. The error for an unknown flag names `help_flag`.
  config::Keys keys(const std::string& help_flag = "--help");
  /// Fills in the defaults that depend on other keys. Throws InputError for missing or conflicting keys.
  void resolve();

  /// Returns the text of config.ini: every key, with absolute paths, and with run.stop_after unset.
  [[nodiscard]] std::string ini() const;
  /// Returns the resolved config. It loads no plug-in, so call `use_plugins` first.
  static Config from_settings(const config::Settings& settings);

  // The other modules take the views below, and never the whole config.

  [[nodiscard]] tasks::ConfiguredTask configured_task() const;
  /// Call these two only once `resolve_for_launch` has set batch.lanes and scale.reference_batch.
  [[nodiscard]] PlanOptions plan_options(const BatchLimit& limit) const;
  [[nodiscard]] int64_t auto_max_batch(const sampling::LengthHistogram& histogram) const;
  [[nodiscard]] RankingRule ranking_rule() const;
  [[nodiscard]] step::EvaluatorOptions evaluator_options() const;
  [[nodiscard]] bool validates_ema() const { return optim.ema > 0 && valid.ema; }
  /// The bytes that one gradient value takes in the all-reduce.
  [[nodiscard]] int64_t bytes_per_gradient() const;
};

}  // namespace dtrain::run
