#pragma once

#include <string>

#include "dtrain/checkpoint/store.hpp"

namespace dtrain {

/// The files of a run. Only rank 0 changes them, but for each rank's own log of samples.
class RunFolder {
 public:
  explicit RunFolder(fs::path path) : path_(std::move(path)) {}
  /// Makes runs/NAME-DATE-TIME, or a variant of it that no other run has.
  static fs::path make_new(const std::string& name);

  [[nodiscard]] fs::path config_path() const { return path_ / "config.ini"; }
  [[nodiscard]] fs::path metrics_path() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] fs::path samples_path(int rank) const;
  [[nodiscard]] CheckpointStore checkpoints() const { return CheckpointStore(path_); }

  [[nodiscard]] bool holds_run() const;
  /// Throws InputError if a run here would overwrite files that are not a run's.
  void check_usable() const;
  /// Readies it for a launch that goes on from `step`.
  void begin(const std::string& config_ini, int64_t step, bool log_samples) const;
  void set_status(std::string_view word) const;

 private:
  fs::path path_;
};

}  // namespace dtrain
