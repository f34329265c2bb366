#pragma once

#include <string>

#include "dtrain/core/files.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/device/named_tensors.hpp"

namespace dtrain {

constexpr int64_t kCheckpointFormatVersion = 1;

/// All of a checkpoint but its tensors.
struct CheckpointHeader {
  int64_t step = 0;
  /// The run's config.ini.
  std::string config;
  /// What the model knows of its data: shapes, vocabularies and classes.
  Json data;
  /// Where the run was.
  Json progress;
};

/// The file appears whole or not at all.
void write_checkpoint(const fs::path& path, const CheckpointHeader& header, const NamedTensors& model,
                      const NamedTensors& optimizer);

/// These throw InputError if the file is not a checkpoint, or does not fit the tensors given.
CheckpointHeader read_header(const fs::path& path);
void load_model(const fs::path& path, const NamedTensors& into);
void load_optimizer(const fs::path& path, const NamedTensors& into);

}  // namespace dtrain
