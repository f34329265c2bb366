#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/telemetry/console.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "dtrain/train/replica.hpp"
#include "dtrain/train/run.hpp"

namespace dtrain {

/// Everything that a launch says: on the terminal, in metrics.jsonl, in samples/ and in `status`. Every
/// rank makes the same calls, and rank 0 speaks.
class Reporter {
 public:
  /// The run's folder must be ready. The run and the world must outlive it. Collective.
  Reporter(const Run& run, const World& world);

  void start(const std::string& transport);
  void samples(const StepPlan& plan);
  /// Takes in the results of the steps up to the present one. Throws SharedError if the run has diverged.
  /// Collective.
  void results(const std::vector<StepResult>& results);
  /// Whether the last of those steps was skipped.
  [[nodiscard]] bool skipping() const { return skipped_in_a_row_ > 0; }
  /// Writes the step event for all steps since the last. Collective.
  void step(PhaseSeconds phases, double eta);
  /// Redraws the bar, where there is one.
  void progress(double eta);
  void validation(const Json& event, bool is_best);
  /// `reason` is "finished", "stopped" or "failed".
  void end(const std::string& reason, const std::string& error = "");

 private:
  struct Window {
    int64_t steps = 0;
    int64_t samples = 0;
    double loss_sum = 0;
    double count = 0;
    double grad_norm = 0;
    int64_t skipped = 0;
  };

  void warn(const Warning& warning);
  void write(const Json& event);

  const Run& run_;
  const World& world_;
  Console console_;
  std::optional<EventLog> metrics_;
  std::optional<EventLog> samples_;
  Window window_;
  int64_t skipped_ = 0;
  int64_t skipped_in_a_row_ = 0;
  /// The last window's loss and pace, for the bar.
  std::string recent_;
  double next_draw_ = 0;
  Stopwatch since_start_;
};

}  // namespace dtrain
