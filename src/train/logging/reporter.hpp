#pragma once

#include "dtrain/run/run_folder.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/telemetry/account.hpp"
#include "dtrain/telemetry/console.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "dtrain/telemetry/tensorboard.hpp"
#include "train/logging/reviewer.hpp"
#include "train/replica.hpp"

namespace dtrain {

/// Writes all of a launch's output: the terminal, metrics.jsonl, tensorboard/, samples/ and `status`. Every
/// rank makes the same calls, but only rank 0 writes, except that each rank logs its own samples.
class Reporter {
 public:
  struct Options {
    /// The run's folder, which `RunFolder::begin` must have prepared.
    fs::path dir;
    LogConfig log;
    /// The value of valid.metric.
    std::string metric;
    /// Whether `dtrain predict` can take this model's input on its command line.
    bool takes_one_input = false;
  };

  /// The references must outlive the logger. Collective: all ranks must call it.
  Reporter(Options options, const Continuation& state, const Task& task, const device::Device& device,
           const Group& group);

  void start(const std::string& banner, const Json& event, std::span<const Warning> warnings);
  /// With log.samples, records which samples each of this rank's lanes used. Collective.
  void samples(const StepPlan& plan);
  void warn(const Warning& warning);
  /// Adds a step's result to the totals for the next `step` event.
  void result(const StepResult& result);
  /// Writes one `step` event for all steps since the last such event, if there are any. Collective.
  void step(PhaseSeconds phases, double elapsed, double eta);
  void account(const Account& breakdown);
  /// Diagnoses the log so far, and warns once of each kind of finding.
  void review();
  /// Redraws the progress bar, if the terminal has one.
  void progress(double eta);
  void validation(const Json& event, bool is_best);
  /// Reports that valid.patience has run out.
  void early_stop();
  /// Records the end of the launch, and writes report.html. Only rank 0 calls it.
  void end(Ending stop_reason);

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

  void note(const Finding& finding);
  void write(const Json& event);

  Options options_;
  const Progress& progress_;
  const Schedule& schedule_;
  const Task& task_;
  const device::Device& device_;
  const Group& group_;
  Console console_;
  std::optional<EventLog> metrics_;
  std::optional<EventLog> samples_;
  std::optional<TensorBoard> board_;
  Reviewer reviewer_;
  Window window_;
  /// The loss and throughput of the last `step` event, as text for the progress bar.
  std::string recent_;
  double next_draw_ = 0;
  Stopwatch since_start_;
};

}  // namespace dtrain
