#include "train/checkpointer.hpp"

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
      group_(group) {
  // The copy is allocated and touched now, so that a lack of memory shows at once and no save page-faults.
  group.run_on_root([&] {
    constexpr double kBusyFileSystemBytesPerSecond = 50e6;
    size_t bytes = 0;
    for (const auto& [name, tensor] : replica.state_dict()) {
      live_.emplace_back(name, tensor.detach());
      bytes += copy_.emplace_back(name, device::host_zeros_like(live_.back().second)).second.nbytes();
    }
    write_seconds_ = static_cast<double>(bytes) / kBusyFileSystemBytesPerSecond;
  });
}

void Checkpointer::save(run::Progress& progress) {
  const Stopwatch since_stall;
  group_.rank_status().enter_phase("saving");
  record_save(progress);
  if (checks_replicas_ && group_.size() > 1) {
    check_replicas(replica_.checksum(), progress.position.step, group_);
  }
  group_.run_on_root([&] { start_write(progress, live_, since_stall); });
}

void Checkpointer::save_alone(run::Progress& progress, const NamedTensors& state) {
  record_save(progress);
  const std::exception_ptr failure = catch_exception([&] { start_write(progress, state, Stopwatch()); });
  if (!failure) return;
  std::promise<void> failed;
  failed.set_exception(failure);
  writing_ = failed.get_future();
}

void Checkpointer::start_write(const run::Progress& progress, const NamedTensors& state,
                               const Stopwatch& since_stall) {
  const checkpoint::CheckpointHeader header{.step = progress.position.step,
                                            .config = folder_.config_ini,
                                            .data = spec_.to_json(),
                                            .progress = progress.to_json(),
                                            .script = spec_.script};
  if (writing_.valid()) writing_.get();
  for (size_t i = 0; i < state.size(); ++i) copy_[i].second.copy_(state[i].second);
  writing_ =
      std::async(std::launch::async, &Checkpointer::write, this, header, progress.retention(), since_stall);
}

void Checkpointer::write(const checkpoint::CheckpointHeader& header, const checkpoint::Retention& retention,
                         Stopwatch since_stall) {
  const double stall = since_stall.seconds();
  const run::RunFolder folder(folder_.dir);
  const fs::path path = folder.checkpoints().path_of(header.step);
  const auto on_progress = folder_.lock->with_lock_check(group_.rank_status().progress_callback());
  const std::exception_ptr failure = catch_exception([&] {
    on_progress();
    checkpoint::write_checkpoint(path, header, copy_, on_progress);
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
  group_.run_on_all([&] {
    if (writing_.valid()) writing_.get();
  });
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
