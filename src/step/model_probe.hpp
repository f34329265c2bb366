#pragma once

#include "dtrain/step/model_state.hpp"

namespace dtrain::step {

/// How a model's forward pass changes its own buffers.
struct BufferUse {
  /// The buffers that forward adds to, whatever they hold.
  std::set<std::string> summed;
  /// The buffers that keep the largest or the smallest value so far.
  std::vector<std::string> extremes;
};

/// Runs `forward` as often as it takes to tell. That must use fixed random numbers, and one fixed batch of
/// `samples` like samples. Call it between `ModelState::begin_lane` and `end_dry_run`. It reads from the
/// device.
BufferUse probe_buffers(ModelState& model, int64_t samples, const std::function<void()>& forward);

/// Sets the flag of each parameter that a backward pass from `loss` would reach.
void mark_used_parameters(const at::Tensor& loss, const NamedTensors& parameters, std::span<int64_t> used);

}  // namespace dtrain::step
