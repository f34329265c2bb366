#pragma once

#include <map>

#include "dtrain/core/files.hpp"
#include "dtrain/core/ticker.hpp"
#include "dtrain/device/named_tensors.hpp"

namespace dtrain {

/// Reads every tensor to the host, in the type that it has in the file. Throws InputError for a bad file.
NamedTensors read_safetensors(const fs::path& path, const Pulse& on_progress);

/// Writes tensors that are on the host to a file, atomically.
void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata);

}  // namespace dtrain
