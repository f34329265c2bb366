#pragma once

#include <map>
#include <optional>
#include <string>

#include "dtrain/config/settings.hpp"
#include "dtrain/tasks/data_spec.hpp"

namespace dtrain::run {

using TensorsByName = std::map<std::string, at::Tensor>;

/// The file that model.init names, and what it records of how its weights were trained.
struct WeightSource {
  fs::path path;
  /// A checkpoint and an export have both of these. Any other safetensors file has neither.
  std::optional<DataSpec> data;
  config::Settings settings;

  /// Reads all but the tensors. Throws InputError if `given` holds no weights.
  static WeightSource describe(const fs::path& given);

  /// Of a checkpoint, reads the weights that its run validated: the moving average, if it used one.
  [[nodiscard]] TensorsByName read_tensors(const ProgressCallback& on_progress) const;
};

}  // namespace dtrain::run
