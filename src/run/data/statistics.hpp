#pragma once

#include "dtrain/run/dataset_info.hpp"

namespace dtrain::run {

/// Measures a field of the training set in this process alone, and stores its means and standard deviations
/// in `spec`. Of a field over 64 MB it reads a fixed sample. Throws InputError if a field that data.normalize
/// names is not finite. Under auto, it leaves alone flags of 0 and 1, and arrays that look like scaled
/// images. Several datasets count by their weights.
void measure_field(const DatasetInfo& train, const tasks::Standardization& wanted, DataSpec& spec,
                   const ProgressCallback& on_progress);

}  // namespace dtrain::run
