#pragma once

#include "dtrain/inference/trained_model.hpp"
#include "dtrain/step/evaluator.hpp"

namespace dtrain {

/// Scores a model on every sample of a dataset, and returns the `valid` event on all ranks. Collective.
Json evaluate_dataset(const TrainedModel& model, const EvaluatorOptions& options,
                      const device::Device& device, const fs::path& path, const Group& group);

}  // namespace dtrain
