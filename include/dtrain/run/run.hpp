#pragma once

#include "dtrain/device/device.hpp"
#include "dtrain/io/folder_lock.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/run/staged_data.hpp"

namespace dtrain::run {

/// What a launch has found in run.dir, and its lock on that folder.
struct FolderClaim {
  /// If run.dir is not set, `dir` is empty until training begins and makes runs/NAME-DATE-TIME from `name`.
  fs::path dir;
  std::string name;
  /// Rank 0 holds the lock as soon as the folder exists.
  std::shared_ptr<io::FolderLock> lock;
  /// The checkpoint to resume from, and the optim.name of the launch that wrote it.
  std::optional<fs::path> checkpoint;
  std::string saved_optimizer;
  /// Whether `checkpoint` is that of run.from, and so belongs to another run.
  bool is_branch = false;
  /// The damaged checkpoints that are newer than `checkpoint`. Only rank 0 has this list.
  std::vector<fs::path> damaged;
  /// The text of config.ini, which is set when training begins.
  std::string config_ini;
};

struct RunData {
  /// With data.stage, the copies that the datasets below read.
  std::unique_ptr<StagedData> stage;
  DatasetInfo train;
  /// The validation sets: data.valid if there is one, and then valid.sets.
  std::vector<DatasetInfo> valid;
  /// The dataset in augment.noise, or null.
  std::shared_ptr<loader::NoiseSet> noise;
  /// With data.cache_gb, the training set's decoded images.
  std::unique_ptr<loader::ImageCache> cache;
};

struct RunModel {
  DataSpec spec;
  std::unique_ptr<Task> task;
  /// The model's embedding tables and output layers.
  std::vector<at::Tensor> outer_weights;
  /// Banner lines: the fields that the model gets, and (on rank 0) the weights that model.init loaded.
  std::string fields;
  std::string initial_weights;
};

/// A run that has passed every check and is ready to train. Its folder is unchanged, except for the lock.
struct Run {
  FolderClaim folder;
  device::Device device;
  RunData data;
  RunModel model;
  RunState state;
  std::vector<Warning> warnings;
};

}  // namespace dtrain::run
