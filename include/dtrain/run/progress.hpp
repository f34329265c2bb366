#pragma once

#include <limits>
#include <set>

#include "dtrain/checkpoint/store.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/sampling/sampler.hpp"
#include "dtrain/schedule/noise_scale.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::run {

/// How validations are compared, to find the best checkpoints and to stop early.
struct RankingRule {
  TaskKind::Metric metric;
  /// Whether the user chooses the metric's direction, which may then change between launches.
  bool direction_is_given = false;
  bool uses_ema = false;
  /// The values of checkpoint.keep_best and valid.patience.
  int64_t keep = 1;
  std::optional<int64_t> patience;

  /// Returns text that names the metric, the weights (EMA or not) and the validation set. Two validations can
  /// be compared only if this text is the same for both.
  [[nodiscard]] std::string basis(const std::string& valid_fingerprint) const;
};

/// The steps with the best validation results so far.
struct BestCheckpoints {
  struct Entry {
    int64_t step = 0;
    double value = 0;
    /// The validation loss, which breaks a tie in `value`. Older checkpoints do not record it.
    double loss = std::numeric_limits<double>::infinity();
  };

  /// What the entries were measured by, from `RankingRule::basis`.
  std::string basis;
  /// The entries are sorted with the best first.
  std::vector<Entry> entries;
  /// The number of validations in a row that have not improved on the best, for early stopping.
  int64_t stale_validations = 0;

  /// The entries that were the best by each earlier basis. Their checkpoints are never deleted.
  std::map<std::string, std::vector<Entry>> earlier;

  /// Sets the entries aside if they have another basis, and takes up any that `new_basis` had before.
  void use_basis(const std::string& new_basis);
  /// Keeps the entries of every basis from being compared with later ones, once the settings that they were
  /// scored with have changed at `step`.
  void retire(int64_t step);
  /// Returns the step that a validation by `next_basis` has to beat, or 0 if none was made by it.
  [[nodiscard]] int64_t step_to_beat(const std::string& next_basis) const;
  /// Adds `entry`, keeps the best `most` entries, and returns whether `entry` is among them.
  bool add(Entry entry, const std::string& entry_basis, bool higher_is_better, int64_t most);
  [[nodiscard]] bool is_patience_exhausted(std::optional<int64_t> patience) const {
    return patience && stale_validations >= *patience;
  }
};

/// What a checkpoint holds besides the config and the tensors. Nothing in it is per rank, so any number of
/// ranks can resume from it.
struct Progress {
  sampling::Position position;
  /// The partitions of samples among lanes that this epoch used before its batch was changed, if it was.
  std::vector<sampling::EpochPartition> closed_partitions;
  schedule::BatchChange batch_change;
  std::vector<int64_t> bucket_edges;
  /// What scale.max_batch came to. A run that began before there was a limit has none.
  std::optional<int64_t> max_batch;
  /// If an automatic limit rose to make room for the lanes, what it was before.
  std::optional<int64_t> max_batch_raised_from;
  /// The fingerprint of the training set.
  std::string fingerprint;
  /// The fingerprint of the dataset in augment.noise, or "".
  std::string noise_fingerprint;
  BestCheckpoints best;
  /// Whether valid.patience ended the run at this step.
  bool stopped_early = false;
  /// The steps of the last checkpoint.keep saves. Any older checkpoint is kept as a best or an epoch's end.
  std::vector<int64_t> recent_saves;
  /// The steps of the checkpoints that were kept at the last save, and of those that it made needless.
  std::set<int64_t> kept_steps;
  std::vector<int64_t> expired_steps;
  /// Whether the launch stopped before this step's validation, so that the next launch must run it.
  bool validation_due = false;
  /// With checkpoint.each_epoch, the last step of each epoch.
  std::map<int64_t, int64_t> epoch_ends;
  /// Under the wsd schedule, the last step before the cooldown, once the run has reached it.
  std::optional<int64_t> before_cooldown;
  schedule::NoiseScale noise;
  /// With run.reproducible, gradients are summed as fixed-point integers with this many fractional bits.
  int64_t fixed_point_bits = 32;
  /// The buffers of a user's model that get the sum of all lanes, as the run's first launch found them.
  std::optional<std::set<std::string>> summed_buffers;
  /// The device and thread count of the last launch. Rounding depends on both.
  std::string device;

  /// Whether valid.patience ended the run, and would end it again under `rule`.
  [[nodiscard]] bool stays_stopped_early(const RankingRule& rule, const std::string& valid_fingerprint) const;
  void move_to(sampling::Position next);
  void record_save(int64_t keep_last);
  [[nodiscard]] checkpoint::Retention retention() const;
  /// Forgets every checkpoint and validation, for a run that goes on in another folder.
  void forget_checkpoints();

  static Progress from_json(const Json& ordered);
  [[nodiscard]] Json to_json() const;
};

}  // namespace dtrain::run
