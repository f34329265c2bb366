#pragma once

#include "dtrain/run/dataset_info.hpp"

namespace dtrain {

/// Reads all of a dataset's targets, and gives `target` the mean and the deviation of each. They do not
/// depend on the number of ranks. Throws SharedError if one is not finite. Collective.
void measure_targets(const Dataset& data, FieldSpec& target, const Group& group);

}  // namespace dtrain
