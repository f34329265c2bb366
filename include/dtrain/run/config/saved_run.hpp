#pragma once

#include "dtrain/mpi/group.hpp"
#include "dtrain/run/config/config.hpp"

namespace dtrain::run {

/// The config, the data spec and the progress that a checkpoint holds.
struct SavedRun {
  fs::path checkpoint;
  Config config;
  DataSpec data;
  Progress progress;
  /// Whether this is another run's checkpoint, which a new run goes on from by run.from.
  bool is_branch = false;

  /// Throws InputError if the file is not an intact checkpoint.
  static SavedRun read(const fs::path& checkpoint);
  /// Does the same for all ranks, of which one reads. Collective: it throws SharedError.
  static SavedRun read(const fs::path& checkpoint, const mpi::Group& group);
  /// Reads another run's checkpoint, and forgets the other checkpoints of that run. Collective.
  static SavedRun branch_from(const fs::path& checkpoint, const mpi::Group& group);
};

/// Whether a path that this launch was given is one in a saved config, where paths are absolute.
inline bool is_saved_path(const fs::path& given, const fs::path& saved) {
  return fs::absolute(given).lexically_normal() == saved.lexically_normal();
}

/// Returns the file that run.from names, or the newest checkpoint of the run that it names.
fs::path checkpoint_to_go_on_from(const fs::path& from);

/// The newest intact checkpoint of a run, if it has any, and the damaged ones that are newer.
struct CheckpointSearch {
  std::optional<fs::path> newest_intact;
  std::vector<fs::path> damaged;
  std::vector<Warning> warnings;

  /// Rank 0 lists the files, since other nodes may see a folder's listing late, and only it gets `damaged`
  /// and `warnings`. Collective: it throws SharedError if there are checkpoints, and all are damaged.
  static CheckpointSearch find_newest(const checkpoint::CheckpointStore& store, const mpi::Group& group);
};

}  // namespace dtrain::run
