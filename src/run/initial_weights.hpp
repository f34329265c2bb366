#pragma once

#include "dtrain/core/background.hpp"
#include "dtrain/run/warning.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::run {

/// Copies into `model`, which must be on the host, each tensor of model.init that matches one of its own in
/// name and shape. Returns a line for the banner. Throws InputError if hardly any tensor matches.
std::string load_initial_weights(torch::nn::Module& model, const ModelConfig& config, const DataSpec& data,
                                 const ProgressCallback& on_progress, std::vector<Warning>& warnings);

}  // namespace dtrain::run
