#pragma once

#include "dtrain/run/run_folder.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/telemetry/console.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "dtrain/telemetry/tensorboard.hpp"
#include "dtrain/telemetry/time_breakdown.hpp"
#include "train/logging/diagnostics.hpp"
#include "train/replica.hpp"

namespace dtrain::train {

/// Writes all of a launch's output: the terminal, metrics.jsonl, tensorboard/, samples/ and `status`. Every
/// rank makes the same calls, but only rank 0 writes, except that each rank logs its own samples.
class Logger {
 public:
  struct Options {
    /// The run's folder, which `RunFolder::begin` must have prepared.
    fs::path dir;
    run::LogConfig log;
    /// The value of valid.metric.
    std::string metric;
    /// Whether `dtrain predict` can take this model's input on its command line.
    bool takes_one_input = false;
  };

  /// The references must outlive the logger. Collective: all ranks must call it.
  Logger(Options options, const run::RunState& state, const Task& task, const device::Device& device,
         const mpi::Group& group);

  void log_start(const std::string& banner, const Json& event, std::span<const run::Warning> warnings);
  /// With log.samples, records which samples each of this rank's lanes used. Collective.
  void log_samples(const sampling::StepPlan& plan);
  void warn(const run::Warning& warning);
  /// Adds a step's result to the totals for the next `step` event.
  void add_result(const StepResult& result);
  /// Writes one `step` event for all steps since the last such event, if there are any. Collective.
  void log_step(telemetry::PhaseSeconds phases, double elapsed, double eta);
  void log_time_breakdown(const telemetry::TimeBreakdown& breakdown);
  void log_profile(const Json& event) { write(event); }
  /// Diagnoses the log so far, and warns once of each kind of finding.
  void warn_of_findings();
  /// Redraws the progress bar, if the terminal has one.
  void draw_progress(double eta);
  void log_validation(const Json& event, bool is_best);
  /// Reports that valid.patience has run out.
  void log_early_stop();
  /// Records the end of the launch, and writes report.html. Only rank 0 calls it.
  void log_end(run::StopReason stop_reason);

 private:
  /// The totals of the steps since the last `step` event.
  struct Window {
    int64_t steps = 0;
    int64_t samples = 0;
    double loss_sum = 0;
    double count = 0;
    std::vector<double> scalars;
    double grad_norm = 0;
    int64_t skipped = 0;
    int64_t overflowed = 0;
    double loss_scale = 1;
    std::optional<double> first_loss;
  };

  void log_finding(const report::Finding& finding);
  void write(const Json& event);

  Options options_;
  const run::Progress& progress_;
  const schedule::Schedule& schedule_;
  const Task& task_;
  const device::Device& device_;
  const mpi::Group& group_;
  telemetry::Console console_;
  std::optional<telemetry::EventLog> metrics_;
  std::optional<telemetry::EventLog> samples_;
  std::optional<telemetry::TensorBoardWriter> tensorboard_;
  RunDiagnostics diagnostics_;
  Window window_;
  /// The loss and throughput of the last `step` event, as text for the progress bar.
  std::string recent_;
  double next_draw_ = 0;
  Stopwatch since_start_;
};

}  // namespace dtrain::train
