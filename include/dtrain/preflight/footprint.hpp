#pragma once

#include "dtrain/preflight/memory.hpp"
#include "dtrain/run/run.hpp"

namespace dtrain::preflight {

/// Counts a model's tensors, and measures its activations by forward and backward passes over a few of the
/// longest samples, on this process's CPU. `plan` is that of the launch with the largest batches. The passes
/// leave the model unfit for training.
ModelFootprint measure_footprint(const run::RunModel& model, const ModelConfig& config,
                                 const run::DatasetInfo& train, const run::Plan& plan,
                                 const device::Device& cpu);

/// The largest batch of a lane, as a number of the longest samples.
double largest_batch(const run::DatasetInfo& train, const run::Plan& plan);

}  // namespace dtrain::preflight
