#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dtrain/core/background.hpp"
#include "dtrain/io/files.hpp"
#include "dtrain/telemetry/time_breakdown.hpp"

namespace dtrain::report {

using telemetry::Phase;

/// A run's metrics.jsonl and config, parsed. A real number that is missing or was not finite is NaN.
struct RunLog {
  /// How far the run had come at some event. Samples and seconds count from its start, over all launches.
  struct Progress {
    int64_t step = 0;
    double samples = 0;
    double seconds = 0;
  };

  /// A `step` event of metrics.jsonl, which summarises the training steps since the previous such event.
  struct StepEvent {
    Progress at;
    int64_t steps = 0;
    int64_t skipped = 0;
    double loss = NAN;
    double lr = NAN;
    double grad_norm = NAN;
    double noise_scale = NAN;
    double samples_per_s = NAN;
    /// The number of samples or target tokens that the loss is a mean over.
    double count = NAN;
  };

  /// A `valid` event. Quick validations are not recorded here.
  struct Validation {
    Progress at;
    /// The name of the validation set, which is empty for data.valid.
    std::string set;
    /// Two validations can be compared only if they have one basis: the same data, metric and settings.
    int64_t basis = 0;
    double duration = 0;
    /// The loss and each metric, by name.
    std::map<std::string, double> scores;

    [[nodiscard]] double score(const std::string& wanted) const;
  };

  struct Bucket {
    /// The bucket's longest length, and the most samples that a lane's batch from it holds.
    int64_t edge = 0;
    int64_t batch = 0;
    /// The bucket's samples, and the steps that they take in an epoch.
    int64_t samples = 0;
    int64_t steps = 0;
    double padding = 0;
  };

  /// The time that validation and saving took, summed from their events.
  struct Overheads {
    /// The number of full validations of data.valid, and the seconds of full validations of all sets.
    int64_t validations = 0;
    double validation_seconds = 0;
    double quick_validation_seconds = 0;
    /// The checkpoints saved, and how long they blocked training, without the final wait for the last one.
    int64_t saves = 0;
    double stall_seconds = 0;
  };

  /// A `profile` event, which measures one batch.
  struct Profile {
    double flops_per_token = 0;
    double peak_flops = 0;
    double bf16_speed_up = NAN;
    /// The name of each of the costliest layers, and its share of the time.
    std::vector<std::pair<std::string, double>> layers;
  };

  /// One start of the program. A run that was resumed or requeued has several launches.
  struct Launch {
    int64_t nodes = 1;
    int64_t ranks = 1;
    int64_t lanes = 1;
    int64_t threads = 1;
    int64_t workers = 1;
    /// The number of CPUs that each rank had to itself.
    double cores = NAN;
    /// `device` is "cpu" or "cuda", and `device_name` is the GPU's model.
    std::string device;
    std::string device_name;
    std::string transport;
    int64_t parameters = 0;
    int64_t trained_parameters = 0;
    /// The bytes of gradients that a rank all-reduces in each step.
    double reduce_bytes = 0;
    int64_t global_batch = 0;
    /// The limit on the global batch, or 0 for none.
    int64_t max_batch = 0;
    /// If the limit holds the batch down, the most nodes that can share it; else 0.
    int64_t most_nodes = 0;
    double scale = 1;
    double peak_lr = NAN;
    /// The loss of a model that finds every class or token equally likely.
    double guessing_loss = NAN;
    int64_t warmup_steps = 0;
    int64_t total_steps = 0;
    int64_t first_step = 0;
    std::vector<Bucket> buckets;
    std::optional<Profile> profile;

    /// The launch's wall time up to the end of the log.
    double seconds = 0;
    /// The step of the launch's last `step` event.
    int64_t last_step = 0;
    /// The overheads up to the same step as `times`, so that the two can be compared.
    Overheads overheads;
    /// Time by phase: each rank's, from the last `account` event, if `has_rank_times`; else one rank's total.
    telemetry::TimeBreakdown times;
    bool has_rank_times = false;
    /// "finished", "stopped" or "failed", from the `end` event. A running or killed launch has none.
    std::string end_reason;
    std::string error;
  };

  struct Warning {
    std::string kind;
    std::string message;
  };

  fs::path folder;
  /// The last component of `folder`.
  std::string name;
  /// The last launch's `end_reason`, or "running" if it has none.
  std::string status;
  /// The values in the run's config, by full key such as "optim.lr".
  std::map<std::string, std::string> config;
  /// The validation metric that decides which checkpoint is the best.
  std::string metric = "loss";
  bool higher_is_better = false;

  /// There is always at least one launch.
  std::vector<Launch> launches;
  std::vector<StepEvent> steps;
  std::vector<Validation> validations;
  std::vector<Warning> warnings;
  /// The loss of step 1.
  double first_loss = NAN;
  /// The number of lines in the log that could not be read as events.
  int64_t unreadable_lines = 0;

  /// What `diagnose` must know about the run's task and optimizer. This module cannot depend on theirs, so
  /// the caller fills the traits in with `run::with_traits`.
  struct Traits {
    /// What the loss is averaged over.
    std::string loss_unit = "sample";
    /// Whether the first batch's loss may be far from the next batches'.
    bool first_loss_varies = false;
    bool has_beam_search = false;
    bool is_like_sgd = false;
  };
  Traits traits;

  /// Returns a config key's value, or "" if the run's config lacks the key.
  [[nodiscard]] std::string config_value(const std::string& wanted) const;
  /// Returns the step at which the log begins, which is not 0 if run.from took up another run's checkpoint.
  [[nodiscard]] int64_t first_step() const { return launches.front().first_step; }
  /// Returns how far the run has come by the end of the log.
  [[nodiscard]] Progress end() const;
  /// Returns the validations of data.valid that can be compared with its last one.
  [[nodiscard]] std::vector<const Validation*> main_validations() const;
  /// Returns the validation of data.valid with the best `metric`, or null if there is none. A tie goes to the
  /// lower loss, and then to the earlier validation.
  [[nodiscard]] const Validation* best() const;
  /// Returns the launch that timing is judged on: the last that worked for 30 s or more, or else the longest.
  [[nodiscard]] const Launch& timed_launch() const;
};

/// Reads a run's folder into a RunLog, and can follow the log while the run appends to it.
class RunLogReader {
 public:
  /// Throws InputError if the folder holds no run.
  explicit RunLogReader(const fs::path& folder);

  /// Reads the events written since the previous call. Throws InputError if the log has no `start` event.
  const RunLog& read(const ProgressCallback& on_progress = [] {});

 private:
  void read_event(const Json& event);
  void begin_launch(const Json& event);
  void continue_basis_of(int64_t best_step);
  void read_step_event(const Json& event);
  void read_validation(const Json& event);
  void add_time(Phase phase, double seconds);

  RunLog log_;
  int64_t offset_ = 0;
  /// The total wall time of all launches but the last.
  double earlier_seconds_ = 0;
  /// The basis of the last launch's validations.
  int64_t basis_ = 0;
  /// The last launch's metric, and whether higher is better. They count once that launch has validated.
  std::pair<std::string, bool> ranking_ = {"loss", false};
  /// The last launch's overheads up to the latest event.
  RunLog::Overheads overheads_;
};

/// Returns the run folders that a command-line path means: the path itself, the run that holds a checkpoint,
/// or the runs in a sweep's folder. Throws InputError if there are none.
std::vector<fs::path> run_folders(const fs::path& given);

}  // namespace dtrain::report
