#include "dtrain/core/folder_lock.hpp"

#include <unistd.h>

#include <cstdlib>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain {
namespace {

constexpr double kRenewalsPerLease = 10;
/// Every record has this size, so each overwrites the last whole.
constexpr size_t kRecordSize = 512;

std::string this_job() {
  const char* job = std::getenv("SLURM_JOB_ID");
  return job == nullptr ? "" : fmt::format(", Slurm job {}", job);
}

[[noreturn]] void refuse(const fs::path& folder, const std::string& holder) {
  const std::string fact = fmt::format("run.dir {} is in use by another job, on {}.", folder.string(), holder);
  if (std::getenv("SLURM_RESTART_COUNT") != nullptr && !this_job().empty() && holder.ends_with(this_job())) {
    throw ClusterError("{} That is left over from this job's last allocation. Try again once it has ended.", fact);
  }
  throw InputError("{} Let it end, or give another run.dir.", fact);
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, const Pulse& pulse, double lease)
    : path_(folder / ".lock"), holder_(fmt::format("{}, process {}{}\n", host_name(), getpid(), this_job())) {
  acquire(pulse, lease);
  renew();
  ticker_.emplace([this, lease] {
    const std::string record = read();
    if (!record.empty() && !record.starts_with(holder_)) lost_ = true;
    // If the file system has failed, the run will learn of it from its own writes.
    if (!lost_) attempt([&] { renew(); });
    return lease / kRenewalsPerLease;
  });
}

FolderLock::~FolderLock() {
  ticker_.reset();
  std::error_code ignored;
  if (read().starts_with(holder_)) fs::remove(path_, ignored);
}

void FolderLock::check() const {
  if (!lost_) return;
  throw ClusterError("another job has taken over {}, so this one leaves it alone. Give each job its own run.dir.",
              path_.parent_path().string());
}

void FolderLock::acquire(const Pulse& pulse, double lease) {
  std::string before;
  for (const Stopwatch watched;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    pulse();
    File& file = file_.emplace(path_, File::Mode::update);
    const File::Lock lock = file.try_lock();
    if (!file.is_at_its_path()) continue;
    const std::string record = read();
    const bool renewed = !before.empty() && !record.empty() && record != before;
    const bool silent = watched.seconds() > lease;
    // On one host, even the weakest kind of lock shows that its holder is gone.
    const bool surely_dead = lock == File::Lock::taken && record.starts_with(host_name() + ",");
    if (lock != File::Lock::busy && !renewed && (record.empty() || surely_dead || silent)) return;
    if (renewed || silent) refuse(path_.parent_path(), record.substr(0, record.find('\n')));
    before = record;
  }
}

void FolderLock::renew() {
  if (!file_) return;
  const std::string record = fmt::format("{:<{}}\n", holder_ + std::to_string(++renewals_), kRecordSize - 1);
  file_->write_at(0, std::as_bytes(std::span(record)));
  file_->sync();
}

std::string FolderLock::read() const {
  std::string record;
  // Opened anew each time, since that is when a network file system looks for changes.
  if (attempt([&] { record = read_file(path_); })) return "";
  return record;
}

}  // namespace dtrain
