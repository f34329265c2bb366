#pragma once

#include <cmath>

#include "dtrain/config/keys.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/core/text_table.hpp"

namespace dtrain::report {

/// What `dtrain probe` ran, and what follows from it. Batches are global, and in the config's unit.
struct ProbeResult {
  struct Trial {
    /// What was changed besides the batch, in a word or two, and as config keys. Both may be empty.
    std::string remedy;
    config::Settings settings;
    bool is_like_sgd = false;
    int64_t batch = 0;
    /// What is added to run.seed.
    int64_t seed = 0;
    /// The share of a whole run's data that the trial trains on, and the steps that this takes.
    double share = 0;
    int64_t steps = 0;
    int64_t samples = 0;
    double peak_lr = 0;
    double loss = NAN;
    double seconds = 0;
    /// The highest loss that keeps up, and whether `loss` does. The trials that set a mark have neither.
    double mark = NAN;
    std::optional<bool> keeps_up;
  };

  /// "sample", "token" or "second".
  std::string unit;
  int64_t reference_batch = 0;
  /// What scale.max_batch comes to in the config as it is, and whether that leaves the reference batch unset.
  std::optional<int64_t> present_max_batch;
  bool assumes_reference = false;
  std::vector<Trial> trials;
  /// The largest batch that kept up, as the config is and with any remedy. Both are unset if no batch above
  /// the reference could be tried.
  std::optional<int64_t> max_batch;
  std::optional<int64_t> remedied_max_batch;
  /// The remedy's keys, if one raised the limit.
  config::Settings remedy;
  /// Why no batch was tried that fell behind, as the config is and with the remedy. Each may be empty.
  std::string stopped_looking;
  std::string remedy_stopped_looking;
  /// The work done, as a share of a whole run's, and its wall time.
  double work = 0;
  double seconds = 0;

  /// Whether the probe stopped looking below the present limit, and found nothing against that limit.
  [[nodiscard]] bool leaves_present_limit() const;
  /// The keys that give the largest batch that kept up, with the remedy or without.
  [[nodiscard]] config::Settings settings(bool remedied) const;
  [[nodiscard]] Json to_json() const;
  /// A line about a trial that has ended.
  [[nodiscard]] std::string trial_text(const Trial& trial) const;
  [[nodiscard]] TextTable table() const;
  /// Plots the trials' losses against their marks as bars, for a terminal.
  [[nodiscard]] std::string plot_text() const;
  /// The conclusions, with the config lines to paste.
  [[nodiscard]] std::string advice_text() const;
};

}  // namespace dtrain::report
