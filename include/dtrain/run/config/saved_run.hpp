#pragma once

#include <optional>
#include <vector>

#include "dtrain/core/ticker.hpp"
#include "dtrain/run/plan.hpp"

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

}  // namespace dtrain
