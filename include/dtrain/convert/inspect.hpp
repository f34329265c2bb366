#pragma once

#include <string>

#include "dtrain/core/json.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::convert {

/// Describes a dataset: its size, each field's layout, storage, lengths, classes and first sample, and the
/// HDF5 datasets in its first file that are not fields.
Json inspect(const fs::path& path);
std::string inspection_text(const Json& inspection);

/// Checks every sample against its checksum and the manifest, and returns a summary line. Throws InputError
/// at the first fault.
std::string verify(const fs::path& path);

}  // namespace dtrain::convert
