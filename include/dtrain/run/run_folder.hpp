#pragma once

#include "dtrain/io/folder_lock.hpp"
#include "dtrain/run/progress.hpp"

namespace dtrain::run {

/// Why a launch stops. If several reasons hold at once, the one that is listed last is reported.
enum class StopReason : uint8_t { none, time_limit, signal, stop_after, finished };

inline const char* name_of(StopReason reason) {
  constexpr std::array kNames = {"", "time_limit", "signal", "stop_after", "finished"};
  return kNames.at(static_cast<size_t>(reason));
}

inline const char* status_of(StopReason reason) {
  return reason == StopReason::finished ? "finished" : "stopped";
}

/// The files in a run's folder. Only rank 0 changes them, except for each rank's own log of samples.
class RunFolder {
 public:
  explicit RunFolder(fs::path path) : path_(std::move(path)) {}
  /// Creates runs/NAME-DATE-TIME, with a number added if another run already has that name.
  static fs::path make_new(const std::string& name);

  [[nodiscard]] fs::path config_path() const { return path_ / "config.ini"; }
  /// A hidden copy of the config that the last launch ran with, since a user may have edited config.ini.
  [[nodiscard]] fs::path launched_path() const { return path_ / ".launched.ini"; }
  [[nodiscard]] fs::path metrics_path() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] fs::path samples_path(int rank) const;
  [[nodiscard]] checkpoint::CheckpointStore checkpoints() const { return checkpoint::CheckpointStore(path_); }

  [[nodiscard]] bool holds_run() const;
  /// Throws InputError if a run here would overwrite files that are not a run's, or the log of a run whose
  /// checkpoints are gone.
  void check_usable() const;
  /// Makes the folder if need be. Throws InputError if another job is using it.
  [[nodiscard]] std::shared_ptr<io::FolderLock> lock(const ProgressCallback& on_progress) const;
  /// Prepares the folder for a launch: writes the config and the status, and cuts the logs back to the step
  /// in `progress`.
  void begin(const std::string& config_ini, const Progress& progress, bool log_samples,
             const ProgressCallback& on_progress) const;
  [[nodiscard]] bool has_status(std::string_view word) const;
  void set_status(std::string_view word) const;
  /// Records the end of a launch, in metrics.jsonl and then in the status file.
  void end(int64_t step, double seconds, StopReason reason) const;
  /// Records a failure, unless the launch's end is recorded already.
  void fail(int64_t step, double seconds, const std::exception& error) const;

 private:
  fs::path path_;
};

}  // namespace dtrain::run
