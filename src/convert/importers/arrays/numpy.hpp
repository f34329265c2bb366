#pragma once

#include "array_file.hpp"

namespace dtrain {

/// From the file of the inputs and that of the targets.
std::shared_ptr<const ArrayFile> open_npy(std::span<const fs::path> files);
/// An array is unpacked to a file in `scratch` when it is first read.
std::shared_ptr<const ArrayFile> open_npz(const fs::path& file, std::span<const std::string> names,
                                          const fs::path& scratch);

}  // namespace dtrain
