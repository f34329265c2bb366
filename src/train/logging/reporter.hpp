#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/run/run.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/run/sections.hpp"
#include "dtrain/telemetry/account.hpp"
#include "dtrain/telemetry/console.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "dtrain/telemetry/tensorboard.hpp"
#include "train/logging/reviewer.hpp"
#include "train/replica.hpp"

namespace dtrain {

/// Everything that a launch says: on the terminal, in metrics.jsonl, tensorboard/ and samples/, and in
/// `status`. Every rank makes the same calls, and rank 0 speaks.
class Reporter {
 public:
  struct Options {
    /// The run's folder, which must be ready.
    fs::path dir;
    LogConfig log;
    /// The value of valid.metric.
    std::string metric;
    /// Whether `dtrain predict` can take this model's input on its command line.
    bool takes_one_input = false;
  };

  /// The references must outlive the reporter. Collective.
  Reporter(Options options, const Continuation& state, const Task& task, const device::Device& device,
           const Group& group);

  void start(const std::string& banner, const Json& event, std::span<const Warning> warnings);
  /// Collective.
  void samples(const StepPlan& plan);
  void warn(const Warning& warning);
  /// Counts a step towards the next step event.
  void result(const StepResult& result);
  /// Writes the step event for all steps since the last, if there are any. Collective.
  void step(PhaseSeconds phases, double elapsed, double eta);
  void account(const Account& account);
  /// Warns of what the log shows so far, of each kind once.
  void review();
  /// Redraws the bar, where there is one.
  void progress(double eta);
  void validation(const Json& event, bool is_best);
  /// valid.patience has run out.
  void early_stop();
  /// On rank 0 alone.
  void end(Ending ending);

 private:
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
  /// The last window's loss and pace, for the bar.
  std::string recent_;
  double next_draw_ = 0;
  Stopwatch since_start_;
};

}  // namespace dtrain
