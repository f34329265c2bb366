#pragma once

#include <string>

#include "dtrain/core/files.hpp"

namespace dtrain {

/// What a shell command writes, when run in `folder` (or here, if that is empty) with no input.
/// Throws InputError if it fails, or writes more than 2 GiB.
std::string output_of(const std::string& command, const fs::path& folder);

}  // namespace dtrain
