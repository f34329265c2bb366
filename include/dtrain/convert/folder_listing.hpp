#pragma once

#include <array>
#include <string>
#include <vector>

#include "dtrain/io/files.hpp"

namespace dtrain::convert {

constexpr std::array<std::string_view, 6> kAudioExtensions = {".flac", ".wav",  ".sph",
                                                              ".ogg",  ".opus", ".mp3"};

/// Lists the files at any depth in `root / top`, as sorted paths from `root`. Follows symbolic links, and
/// leaves out hidden files and an operating system's metadata.
std::vector<std::string> files_under(const fs::path& root, const std::string& top);

/// Whether the file's extension, or else its first bytes, belong to any known image format.
bool looks_like_image(const fs::path& file);

}  // namespace dtrain::convert
