#pragma once

#include <string>
#include <vector>

#include "dtrain/core/ticker.hpp"
#include "dtrain/run/warning.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// What came of model.init.
struct FirstWeights {
  /// For the banner.
  std::string summary;
  std::vector<Warning> warnings;

  /// Copies into the model, which is on the host, every tensor of the file that has its name and shape.
  /// Throws InputError if hardly any has.
  static FirstWeights load(torch::nn::Module& model, const ModelConfig& config, const DataSpec& data,
                           const Pulse& pulse);
};

}  // namespace dtrain
