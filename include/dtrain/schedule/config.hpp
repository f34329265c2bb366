#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/config/keys.hpp"

namespace dtrain::schedule {

struct ScaleConfig {
  /// The value of `max_batch` that stands for "none".
  static constexpr int64_t kNoLimit = INT64_MAX;
  static constexpr int64_t kLargestLimit = 1'000'000'000'000;

  std::string rule = "auto";
  std::optional<int64_t> reference_batch;
  std::optional<double> max_lr;
  /// It is unset for "auto".
  std::optional<int64_t> max_batch;

  void declare(config::Keys& keys);
};

struct ScheduleConfig {
  std::string name = "cosine";
  std::optional<Duration> length;
  std::optional<Duration> warmup;
  std::optional<double> warmup_from;
  std::optional<Duration> cooldown;
  double final = 0;
  std::vector<Duration> milestones;
  double decay = 0.1;

  void declare(config::Keys& keys);
  /// Throws InputError if schedule.length is missing, or if any span is a time and not epochs or steps.
  void check() const;
};

}  // namespace dtrain::schedule
