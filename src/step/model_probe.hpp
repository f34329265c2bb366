#pragma once

#include "dtrain/step/model_state.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::step {

/// How a model's forward pass changes its own buffers.
struct BufferUse {
  /// The buffers that forward adds to, whatever they hold.
  std::set<std::string> summed;
  /// The buffers that keep the largest or the smallest value so far.
  std::vector<std::string> extremes;
  /// The sums in a module that also has the count of a running mean. That count is averaged over the lanes,
  /// so the ratio of the two would be wrong.
  std::vector<std::string> sums_beside_means;
};

/// Runs `forward`, which must use fixed random numbers, as often as it takes to tell. The first batch must be
/// of like samples. Call it between `ModelState::begin_lane` and `end_dry_run`. It reads from the device.
BufferUse probe_buffers(ModelState& model, std::span<const Batch> batches,
                        const std::function<void(const Batch&)>& forward);

/// Sets the flag of each parameter that a backward pass from `loss` would reach.
void mark_used_parameters(const at::Tensor& loss, const NamedTensors& parameters, std::span<int64_t> used);

}  // namespace dtrain::step
