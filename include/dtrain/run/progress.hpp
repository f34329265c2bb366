#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dtrain/checkpoint/store.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/sampling/sampler.hpp"
#include "dtrain/schedule/noise_scale.hpp"
#include "dtrain/schedule/schedule.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// How validations are compared, to find the best checkpoints and to stop early.
struct RankingRule {
  TaskKind::Metric metric;
  /// Whether the user chooses the metric's direction, which may then change between launches.
  bool direction_is_given = false;
  bool uses_ema = false;
  /// The values of checkpoint.keep_best and valid.patience.
  int64_t keep = 1;
  std::optional<int64_t> patience;

  /// Names the metric, the weights and the validation set. Only values of one basis can be compared.
  [[nodiscard]] std::string basis(const std::string& valid_fingerprint) const;
};

/// The best validations so far.
struct Ranking {
  struct Entry {
    int64_t step = 0;
    double value = 0;
  };

  /// The metric, the weights and the validation set. A value by others does not compare.
  std::string by;
  /// The best first.
  std::vector<Entry> entries;
  /// The validations since the last that was better than all before it.
  int64_t stale = 0;

  /// Keeps the best `most`, and says whether `entry` is among them.
  bool add(Entry entry, const std::string& entry_by, bool higher_is_better, int64_t most);
  [[nodiscard]] bool is_out_of(std::optional<int64_t> patience) const {
    return patience && stale >= *patience;
  }
};

/// What a run carries from one launch to the next, besides its config and its tensors. Nothing in it is per
/// rank.
struct Progress {
  Position position;
  /// This epoch's earlier deals, if its batch has changed.
  std::vector<Deal> closed_deals;
  Handover handover;
  std::vector<int64_t> bucket_edges;
  /// Of the training set.
  std::string fingerprint;
  Ranking best;
  /// Whether valid.patience ended the run at this step.
  bool gave_up = false;
  /// The steps of the newest checkpoint.keep saves. Older files are there for other reasons.
  std::vector<int64_t> recent_saves;
  /// Whether a stop has put off this step's validation.
  bool validation_due = false;
  /// With checkpoint.each_epoch, the last step of each.
  std::map<int64_t, int64_t> epoch_ends;
  NoiseScale noise;
  /// With run.reproducible, gradients are summed in units of 2 to the minus this.
  int64_t fixed_point_bits = 32;
  /// The device and the threads of the last launch, on which the last bits depend.
  std::string device;

  /// Whether valid.patience ended the run, and would end it again under `rule`.
  [[nodiscard]] bool stays_given_up(const RankingRule& rule, const std::string& valid_fingerprint) const;
  void move_to(Position next);
  void note_save(int64_t keep_last);
  [[nodiscard]] Retention retention(int64_t keep_last) const;

  static Progress from_json(const Json& ordered);
  [[nodiscard]] Json to_json() const;
};

}  // namespace dtrain
