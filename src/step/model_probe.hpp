#pragma once

#include "dtrain/step/model_state.hpp"

namespace dtrain::step {

/// How a model's forward pass uses its tensors.
struct ModelUse {
  /// The trained parameters that the loss did not depend on.
  std::set<std::string> unused;
  /// The buffers that forward adds to, whatever they hold.
  std::set<std::string> summed;
  /// The buffers that keep the largest or the smallest value so far.
  std::vector<std::string> extremes;
};

/// Runs `forward`, which returns the loss of one fixed batch with fixed random numbers, as often as it takes
/// to tell. Call it between `ModelState::begin_lane` and `end_dry_run`. It reads from the device.
ModelUse probe_forward(ModelState& model, const std::function<at::Tensor()>& forward);

}  // namespace dtrain::step
