#pragma once

#include <optional>
#include <vector>

#include "dtrain/core/ticker.hpp"
#include "dtrain/train/plan.hpp"

namespace dtrain {

/// What a checkpoint says of the run that wrote it.
struct SavedRun {
  fs::path checkpoint;
  Config config;
  DataSpec data;
  Progress progress;

  /// Throws InputError if the file is not a sound checkpoint.
  static SavedRun read(const fs::path& checkpoint);
};

/// The newest sound checkpoint of a run, if it has any, and the damaged ones that are newer.
struct Fallback {
  std::optional<fs::path> sound;
  std::vector<fs::path> damaged;
  std::vector<Warning> warnings;

  /// Throws InputError if there are checkpoints, and all are damaged.
  static Fallback search(const CheckpointStore& store, const Pulse& pulse);
};

/// Makes `config` the continuation of `saved`: unless it gives others, it keeps the lanes and the reference
/// batch. Throws InputError that shows the keys whose change would make it another run.
void continue_from(const Config& saved, Config& config, bool accept_changes, bool has_checkpoint);

/// How a run goes on from a checkpoint under `config`.
struct Continuation {
  Progress progress;
  Plan plan;
  /// Whether nothing is left to do.
  bool finished = false;
  /// For the banner, if the batch has changed.
  std::string change;

  /// If the batch has changed, the rest of the epoch is dealt again and the schedule is handed over. Throws
  /// InputError if the run cannot go on so.
  static Continuation make(const SavedRun& saved, const Config& config, const Histogram& histogram);
};

}  // namespace dtrain
