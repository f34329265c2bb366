#pragma once

#include <optional>

#include "dtrain/train/config.hpp"
#include "dtrain/train/progress.hpp"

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

/// Makes `config` the continuation of `saved`: it keeps the lanes and the reference batch. Throws
/// InputError that shows the keys whose change would make it another run.
void continue_from(const Config& saved, Config& config, bool accept_changes, bool has_checkpoint);

}  // namespace dtrain
