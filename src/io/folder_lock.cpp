#include "dtrain/io/folder_lock.hpp"

#include <unistd.h>

#include <cstdlib>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::io {
namespace {

constexpr double kRenewalsPerLease = 10;
/// Every record in the lock file is padded to this size, so that each write fully replaces the last.
constexpr size_t kRecordSize = 512;

std::string this_holder() {
  const char* job = std::getenv("SLURM_JOB_ID");
  return fmt::format("{}, process {}{}\n", host_name(), getpid(),
                     job == nullptr ? "" : fmt::format(", Slurm job {}", job));
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, const ProgressCallback& on_progress, double lease_seconds)
    : folder_(folder, File::Mode::read),
      path_(folder / ".lock"),
      holder_(this_holder()),
      lease_seconds_(lease_seconds) {
  acquire(on_progress);
  write_record();
  renewer_.emplace([this] {
    const std::scoped_lock lock(mutex_);
    renew();
    return lease_seconds_ / kRenewalsPerLease;
  });
}

FolderLock::~FolderLock() {
  renewer_.reset();
  std::error_code ignored;
  if (read_record().starts_with(holder_)) fs::remove(path_, ignored);
}

bool FolderLock::is_lost() {
  // If the process was suspended, the renewal thread may not yet have noticed a takeover, so renew here. If
  // the disk is only slow, that thread's renewal is complete by the time the mutex is free.
  const auto is_stale = [&] { return age_.seconds() - renewed_at_ > lease_seconds_ / 2; };
  if (is_stale()) {
    const std::scoped_lock lock(mutex_);
    if (is_stale()) renew();
  }
  return lost_;
}

void FolderLock::check_still_held() {
  if (!is_lost()) return;
  check_folder_exists();
  throw ClusterError(
      "another job has taken over {}, so this one leaves it alone. Give each job its own run.dir.",
      path_.parent_path().string());
}

void FolderLock::check_folder_exists() const {
  // Unlike a missing folder, a failing file system makes `exists` throw.
  if (fs::exists(path_.parent_path()) && folder_.is_at_its_path()) return;
  throw InputError(
      "the run's folder {} is gone: it was moved or deleted while the job ran. If it was moved, resume with "
      "--run.dir and its new path.",
      path_.parent_path().string());
}

ProgressCallback FolderLock::with_lock_check(ProgressCallback on_progress) {
  return [this, on_progress = std::move(on_progress)] {
    on_progress();
    check_still_held();
  };
}

void FolderLock::acquire(const ProgressCallback& on_progress) {
  std::string previous_record;
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    on_progress();
    if (waited.seconds() > (3 * lease_seconds_) + 1) {
      throw InputError("cannot lock {}. Remove it if no job is using the folder, or give another run.dir.",
                       path_.string());
    }
    File& file = file_.emplace(path_, File::Mode::update);
    const File::Lock lock = file.try_lock();
    if (!file.is_at_its_path()) continue;
    const std::string record = read_record();
    const bool renewed = !previous_record.empty() && !record.empty() && record != previous_record;
    const bool lease_expired = waited.seconds() > lease_seconds_;
    const bool on_this_host = record.starts_with(host_name() + ",");
    // If the holder ran on this host, getting the `flock` proves it is gone, even with node-local locks.
    const bool surely_dead = lock == File::Lock::taken && on_this_host;
    if (lock != File::Lock::busy && !renewed && (record.empty() || surely_dead)) return;
    if (renewed || (lease_expired && on_this_host && lock == File::Lock::busy)) {
      throw InputError("run.dir {} is in use by another job, on {}. Let it end, or give another run.dir.",
                       path_.parent_path().string(), record.substr(0, record.find('\n')));
    }
    // Replace the file, not just its contents: a file server may keep a dead node's `flock` for minutes or
    // for ever, and a holder that was only suspended may still write to the file that it has open.
    if (lease_expired) fs::remove(path_);
    previous_record = record;
  }
}

void FolderLock::renew() {
  // Errors are ignored here: if the file system has failed, the run's own writes will report it.
  catch_exception([&] {
    detect_takeover();
    if (lost_) return;
    const bool failed = catch_exception([&] { write_record(); }) != nullptr;
    // Check again, since the job may have been suspended during that write for longer than the lease.
    const double written_at = age_.seconds();
    detect_takeover();
    if (!failed) renewed_at_ = written_at;
  });
}

void FolderLock::detect_takeover() {
  // A missing lock file means that another job took the lock over, and removed the file when it ended.
  if (!fs::exists(path_) || !read_file(path_).starts_with(holder_)) lost_ = true;
}

void FolderLock::write_record() {
  if (!file_) return;
  const std::string record = fmt::format("{:<{}}\n", holder_ + std::to_string(++renewals_), kRecordSize - 1);
  file_->write_at(0, std::as_bytes(std::span(record)));
  file_->sync();
}

std::string FolderLock::read_record() const {
  std::string record;
  // Reopen the file each time, since a network file system checks for changes only on open.
  if (catch_exception([&] { record = read_file(path_); })) return "";
  return record;
}

}  // namespace dtrain::io
