#pragma once

#include "dtrain/run/dataset_info.hpp"

/// Checks for mistakes in data that would otherwise train in silence. Each throws SharedError, and is
/// collective: all ranks must call it.
namespace dtrain::run {

/// Refuses a validation set that shares some files with the training set, under any name. The very same files
/// may serve as both. `key` is the config key that names the validation set.
void check_held_out(const DatasetInfo& train, const DatasetInfo& valid, std::string_view key,
                    const mpi::Group& group);

/// Refuses a few labels that lie far above all others, since the number of classes is taken from the largest.
void check_no_stray_labels(const DatasetInfo& train, const mpi::Group& group);

}  // namespace dtrain::run
