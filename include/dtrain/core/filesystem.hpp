#pragma once

#include <filesystem>

namespace dtrain {
namespace fs = std::filesystem;
}  // namespace dtrain
