#include "train/saver.hpp"

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "train/guards.hpp"

namespace dtrain {
namespace {

/// A shared file system on a busy day.
constexpr double kGuessedBytesPerSecond = 50e6;

}  // namespace

Saver::Saver(const FolderClaim& folder, const DataSpec& spec, int64_t keep, bool checks_replicas,
             const Replica& replica, const Group& group)
    : folder_(folder),
      spec_(spec),
      keep_(keep),
      checks_replicas_(checks_replicas),
      replica_(replica),
      group_(group) {
  group.on_root([&] {
    write_seconds_ = static_cast<double>(snapshot_.emplace(replica.state()).bytes()) / kGuessedBytesPerSecond;
  });
}

void Saver::save(Progress& progress) {
  const Stopwatch stalled;
  group_.activity().enter("saving");
  progress.note_save(keep_);
  if (checks_replicas_ && group_.size() > 1) {
    check_replicas(replica_.checksum(), progress.position.step, group_);
  }
  group_.on_root([&] {
    if (!snapshot_) return;
    const CheckpointHeader header{.step = progress.position.step,
                                  .config = folder_.config_ini,
                                  .data = spec_.to_json(),
                                  .progress = progress.to_json(),
                                  .script = spec_.script};
    snapshot_->take([this, stalled, header, folder = RunFolder(folder_.dir),
                     retention = progress.retention(keep_)](const NamedTensors& tensors) {
      const double stall = stalled.seconds();
      const fs::path path = folder.checkpoints().path_of(header.step);
      const Pulse pulse = folder_.lock->checking(group_.activity().pulser());
      const std::exception_ptr failure = attempt([&] {
        pulse();
        write_checkpoint(path, header, tensors, pulse);
        folder.checkpoints().publish(header.step, retention, pulse);
      });
      // A successor removes this job's temporary files, so the takeover is the error to tell.
      folder_.lock->check();
      if (failure) std::rethrow_exception(failure);
      write_seconds_ = stalled.seconds() - stall;
      job::note("step", std::to_string(header.step));
      EventLog(folder.metrics_path())
          .write({{"event", "checkpoint"},
                  {"step", header.step},
                  {"bytes", fs::file_size(path)},
                  {"stall_s", stall},
                  {"write_s", write_seconds_.load()}});
    });
  });
}

void Saver::finish() {
  group_.activity().enter("saving");
  group_.together([&] {
    if (snapshot_) snapshot_->finish();
  });
}

std::exception_ptr Saver::trouble() {
  return attempt([&] {
    if (folder_.lock) folder_.lock->check();
    if (snapshot_) snapshot_->poll();
  });
}

}  // namespace dtrain
