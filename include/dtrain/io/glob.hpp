#pragma once

#include <span>
#include <string>
#include <vector>

#include "dtrain/io/files.hpp"

namespace dtrain::io {

/// Whether `path` contains `*`, `?` or `[`, and no file or folder has literally that name.
bool is_glob(const fs::path& path);

/// The files that match `pattern`, sorted by name. A file that links give several names is listed once.
/// Wildcards are the shell's, and `**` matches any depth of folders. A path component that exists exactly as
/// written is taken literally. Throws InputError if no file matches.
std::vector<fs::path> files_matching(const fs::path& pattern);

/// Advice to quote a glob, for the end of an error about a command's extra operands. Returns "" unless the
/// last operand is an existing path, which suggests that the shell expanded a glob.
std::string quoting_hint(std::span<const std::string> operands);

}  // namespace dtrain::io
