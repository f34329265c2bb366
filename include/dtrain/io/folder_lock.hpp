#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "dtrain/core/background.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::io {

/// Keeps other processes, on any node, out of a folder for as long as this object lives.
///
/// A cluster file system may have no locks, or locks that hold on one node only. So the holder also keeps
/// rewriting the lock file, and another process that wants the lock watches whether the file still changes.
class FolderLock {
 public:
  static constexpr double kLeaseSeconds = 10;

  /// Throws InputError, which names the holder, if the folder is in use.
  explicit FolderLock(
      const fs::path& folder, const ProgressCallback& on_progress = [] {},
      double lease_seconds = kLeaseSeconds);
  ~FolderLock();

  /// Whether another process has concluded that this one is dead, and has taken over the folder.
  [[nodiscard]] bool is_lost();
  /// Throws ClusterError if another process has taken over the folder, and InputError if the folder is gone.
  void check_still_held();

  /// Throws InputError if the folder has been moved or deleted.
  void check_folder_exists() const;
  /// Wraps a progress callback so that it also calls `check_still_held`. Long work in the folder needs this,
  /// since a job can be suspended at any point and lose the lock meanwhile.
  [[nodiscard]] ProgressCallback with_lock_check(ProgressCallback on_progress);

 private:
  void acquire(const ProgressCallback& on_progress);
  /// Rewrites the lock file, unless the lock is lost. The caller must hold `mutex_`.
  void renew();
  void detect_takeover();
  void write_record();
  [[nodiscard]] std::string read_record() const;

  File folder_;
  fs::path path_;
  std::string holder_;
  std::optional<File> file_;
  double lease_seconds_;
  std::mutex mutex_;
  int64_t renewals_ = 0;
  const Stopwatch age_;
  /// The reading of `age_` at the last successful renewal.
  std::atomic<double> renewed_at_ = 0;
  std::atomic<bool> lost_ = false;
  std::optional<PeriodicThread> renewer_;
};

}  // namespace dtrain::io
