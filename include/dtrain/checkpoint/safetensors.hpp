#pragma once

#include <map>

#include "dtrain/core/background.hpp"
#include "dtrain/device/named_tensors.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::checkpoint {

/// Reads every tensor to the host, in the type that it has in the file. Throws InputError for a bad file.
NamedTensors read_safetensors(const fs::path& path, const ProgressCallback& on_progress);

/// Reads only the texts under `__metadata__`. Throws InputError for a bad file.
std::map<std::string, std::string> read_safetensors_metadata(const fs::path& path);

/// Writes tensors that are on the host to a file, atomically.
void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata);

}  // namespace dtrain::checkpoint
