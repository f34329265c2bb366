#pragma once

#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::inference {

/// Writes an encoded image to `file` as a JPEG, with each object in `answer`, the JSON line that was
/// predicted for it. Throws InputError if the file exists.
void draw_prediction(std::span<const std::byte> encoded, const DataSpec& spec, const std::string& answer,
                     const fs::path& file);

/// What `dtrain inspect --draw` is asked for.
struct SheetRequest {
  fs::path file;
  int64_t samples = 16;

  /// Throws InputError unless `file` names a PNG that is new, or is an earlier sheet.
  void check() const;
};

/// Writes a sheet of samples from all over `data`, as the task collates them for training with `how`. Returns
/// how many it has. `batch` is the most samples that a lane's batch holds.
int64_t draw_samples(const SheetRequest& request, const tasks::ConfiguredTask& configured, const Task& task,
                     const DataSpec& spec, const Dataset& data, const Collation& how, int64_t batch);

}  // namespace dtrain::inference
