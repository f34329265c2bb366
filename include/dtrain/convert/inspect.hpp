#pragma once

#include <string>

#include "dtrain/core/files.hpp"
#include "dtrain/core/json.hpp"

namespace dtrain {

/// A dataset's counts, each field's layout, lengths and classes, and its first sample.
Json inspect(const fs::path& path);
std::string inspection_text(const Json& inspection);

/// Reads every sample against its checksum and the manifest. Throws InputError at the first fault;
/// otherwise returns a line for the user.
std::string verify(const fs::path& path);

}  // namespace dtrain
