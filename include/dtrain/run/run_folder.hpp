#pragma once

#include <memory>
#include <string>

#include "dtrain/core/folder_lock.hpp"
#include "dtrain/run/progress.hpp"
#include "dtrain/run/stop_reason.hpp"

namespace dtrain {

/// The files of a run. Only rank 0 changes them, but for each rank's own log of samples.
class RunFolder {
 public:
  explicit RunFolder(fs::path path) : path_(std::move(path)) {}
  /// Makes runs/NAME-DATE-TIME, or a variant of it that no other run has.
  static fs::path make_new(const std::string& name);

  [[nodiscard]] fs::path config_path() const { return path_ / "config.ini"; }
  /// The config as the last launch ran with it, whatever a user has done to config.ini since.
  [[nodiscard]] fs::path launched_path() const { return path_ / ".launched.ini"; }
  [[nodiscard]] fs::path metrics_path() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] fs::path samples_path(int rank) const;
  [[nodiscard]] CheckpointStore checkpoints() const { return CheckpointStore(path_); }

  [[nodiscard]] bool holds_run() const;
  /// Throws InputError if a run here would overwrite files that are not a run's.
  void check_usable() const;
  /// Makes the folder if need be. Throws InputError if another job is using it.
  [[nodiscard]] std::shared_ptr<FolderLock> lock(const Pulse& pulse) const;
  /// Readies it for a launch that goes on from `progress`.
  void begin(const std::string& config_ini, const Progress& progress, bool log_samples,
             const Pulse& pulse) const;
  [[nodiscard]] bool has_status(std::string_view word) const;
  void set_status(std::string_view word) const;
  /// Records the end of a launch, in the log and then in the status.
  void end(int64_t step, double seconds, Ending ending) const;
  /// Records a failure, unless the launch's end is recorded already.
  void fail(int64_t step, double seconds, const std::exception& error) const;

 private:
  fs::path path_;
};

}  // namespace dtrain
