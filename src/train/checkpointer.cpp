#include "train/checkpointer.hpp"

#include <unistd.h>

#include "dtrain/mpi/job.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "train/guards.hpp"

namespace dtrain::train {

Checkpointer::Checkpointer(const run::FolderClaim& folder, const DataSpec& spec, int64_t keep,
                           bool checks_replicas, const Replica& replica, const mpi::Group& group)
    : folder_(folder),
      spec_(spec),
      keep_(keep),
      checks_replicas_(checks_replicas),
      replica_(replica),
      group_(group),
      writers_(checkpoint::Snapshot::count_writers(replica.state_dict(), group.size())),
      page_(writers_ == 1 ? 1 : group.all_reduce_max(sysconf(_SC_PAGESIZE))),
      thread_group_(group_of_writers(thread_status_)) {
  group.run_on_all([&] {
    constexpr double kBusyFileSystemBytesPerSecond = 50e6;
    snapshot_ = std::make_unique<checkpoint::Snapshot>(replica.state_dict(), group.rank(), writers_);
    if (!group.is_root()) return;
    write_seconds_ = static_cast<double>(snapshot_->total_bytes()) / kBusyFileSystemBytesPerSecond;
  });
}

mpi::Group Checkpointer::group_of_writers(mpi::RankStatus& status) const {
  return writers_ == 1 ? mpi::Group::single_process(status) : group_.for_thread(status);
}

void Checkpointer::save(run::Progress& progress) {
  const Stopwatch since_stall;
  group_.rank_status().enter_phase("saving");
  record_save(progress);
  if (checks_replicas_ && group_.size() > 1) {
    check_replicas(replica_.checksum(), progress.position.step, group_);
  }
  start_write(progress, live(), group_, since_stall);
}

void Checkpointer::save_from(run::Progress& progress, std::span<const at::Tensor> values,
                             const mpi::Group& writers) {
  record_save(progress);
  const std::exception_ptr failure =
      catch_exception([&] { start_write(progress, values, writers, Stopwatch()); });
  if (!failure || !group_.is_root()) return;
  std::promise<void> failed;
  failed.set_exception(failure);
  writing_ = failed.get_future();
}

void Checkpointer::start_write(const run::Progress& progress, std::span<const at::Tensor> values,
                               const mpi::Group& ranks, const Stopwatch& since_stall) {
  checkpoint::CheckpointHeader header{.step = progress.position.step};
  ranks.run_on_all([&] {
    wait_for_write(ranks.rank_status());
    snapshot_->take(values);
    if (!group_.is_root()) return;
    header.config = folder_.config_ini;
    header.data = spec_.to_json();
    header.progress = progress.to_json();
    header.script = spec_.script;
  });
  if (!is_writer()) return;
  writing_ = std::async(std::launch::async, &Checkpointer::write, this, std::move(header),
                        progress.retention(), since_stall);
}

void Checkpointer::wait_for_write(mpi::RankStatus& status) {
  if (!writing_.valid()) return;
  // The watchdog then names the rank whose own write is stuck, and not those that wait for it.
  while (writing_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    status.set_waiting(thread_status_.heartbeat().waiting);
  }
  status.set_waiting(false);
  writing_.get();
}

void Checkpointer::write(const checkpoint::CheckpointHeader& header, const checkpoint::Retention& retention,
                         Stopwatch since_stall) {
  const double stall = since_stall.seconds();
  const run::RunFolder folder(folder_.dir);
  const fs::path path = folder.checkpoints().path_of(header.step);
  if (!group_.is_root()) {
    try {
      return snapshot_->write(path, header, page_, thread_group_, group_.rank_status().progress_callback());
    } catch (const mpi::SharedError&) {
      // Rank 0 has the same error, and reports it.
      return;
    }
  }
  const auto on_progress = folder_.lock->with_lock_check(group_.rank_status().progress_callback());
  const std::exception_ptr failure = catch_exception([&] {
    snapshot_->write(path, header, page_, thread_group_, on_progress);
    folder.checkpoints().publish(header.step, retention, on_progress);
  });
  // A job that takes the folder over deletes this job's temporary files, so a lost lock is reported first.
  folder_.lock->check_still_held();
  if (failure) std::rethrow_exception(failure);
  stall_seconds_ = stall;
  write_seconds_ = since_stall.seconds() - stall;
  mpi::job::write_note("step", std::to_string(header.step));
  telemetry::EventLog(folder.metrics_path())
      .write({{"event", "checkpoint"},
              {"step", header.step},
              {"bytes", fs::file_size(path)},
              {"stall_s", stall},
              {"write_s", write_seconds_.load()}});
}

void Checkpointer::finish() {
  group_.rank_status().enter_phase("saving");
  group_.run_on_all([&] { wait_for_write(group_.rank_status()); });
}

bool Checkpointer::wait_unless_abandoned() const {
  constexpr double kPatienceSeconds = 10;
  Stopwatch idle;
  while (writing_.valid() && writing_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (!thread_status_.heartbeat().waiting) idle.lap();
    if (idle.seconds() > kPatienceSeconds) return false;
  }
  return true;
}

std::exception_ptr Checkpointer::pending_error() {
  return catch_exception([&] {
    if (folder_.lock) folder_.lock->check_still_held();
    if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      writing_.get();
    }
  });
}

}  // namespace dtrain::train
