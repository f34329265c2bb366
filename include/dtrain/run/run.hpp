#pragma once

#include <memory>
#include <optional>

#include "dtrain/core/folder_lock.hpp"
#include "dtrain/device/device.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/run/stage.hpp"

namespace dtrain {

/// What a launch has found in run.dir, and its hold on that folder.
struct FolderClaim {
  /// The folder, which stays empty until training begins if run.dir is not set.
  fs::path dir;
  /// What a new folder is named after.
  std::string name;
  /// Rank 0 holds the lock from the moment that there is a folder.
  std::shared_ptr<FolderLock> lock;
  /// The checkpoint to resume from, and the optim.name of the launch that wrote it.
  std::optional<fs::path> checkpoint;
  std::string saved_optimizer;
  /// On rank 0, the newer checkpoints that are damaged.
  std::vector<fs::path> damaged;
  /// The text of config.ini, which is set when training begins.
  std::string config_ini;
};

struct RunData {
  /// With data.stage, the copies that the datasets below read.
  std::unique_ptr<Stage> stage;
  Survey train;
  /// data.valid if there is one, and then valid.sets.
  std::vector<Survey> valid;
  /// With data.cache_gb, the training set's decoded images.
  std::unique_ptr<PictureCache> cache;
};

struct RunModel {
  DataSpec spec;
  std::unique_ptr<Task> task;
  /// For the banner: what the model gets of the data, and on rank 0 what model.init gave a new run.
  std::string fields;
  std::string initial_weights;
};

/// A run that has passed every check and is ready to train. Its folder is unchanged, except for the lock.
struct Run {
  FolderClaim folder;
  device::Device device;
  RunData data;
  RunModel model;
  Continuation state;
  std::vector<Warning> warnings;
};

}  // namespace dtrain
