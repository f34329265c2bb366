#pragma once

#include <string_view>

#include "dtrain/io/files.hpp"

namespace dtrain::io {

/// Loads a shared library for the rest of the process's life, and returns its `dlopen` handle. On failure,
/// throws an InputError that names `key`, the config key that gave the path.
void* load_library(const fs::path& path, std::string_view key);

}  // namespace dtrain::io
