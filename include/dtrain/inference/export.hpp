#pragma once

#include <vector>

#include "dtrain/inference/trained_model.hpp"

namespace dtrain {

/// Writes the model's weights to `out`, which ends in .safetensors, and beside it all that is needed to use
/// them. Returns the files.
std::vector<fs::path> export_model(const TrainedModel& model, const fs::path& out);

}  // namespace dtrain
