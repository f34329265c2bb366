#pragma once

#include <string>

#include "dtrain/run/dataset_info.hpp"

namespace dtrain::run {

/// Returns `DatasetInfo::fingerprint`, given the rest of `info`. Collective: all ranks must call it.
std::string fingerprint_of(const DatasetInfo& info, const mpi::Group& group);

/// Compares a text that ends in a fingerprint with the one in a checkpoint. An older checkpoint's fingerprint
/// lacks the last part, the hash of a plain file's contents.
bool is_same_data(const std::string& saved, const std::string& now);

}  // namespace dtrain::run
