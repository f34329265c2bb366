#pragma once

#include <string>

#include "dtrain/io/files.hpp"

namespace dtrain::convert {

/// Runs a shell command in `folder` (if empty, the current one) with no input, and returns its output. Throws
/// InputError if the command fails, or writes more than 2 GiB.
std::string run_shell_command(const std::string& command, const fs::path& folder);

}  // namespace dtrain::convert
