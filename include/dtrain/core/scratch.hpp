#pragma once

#include <optional>
#include <string>

#include "dtrain/core/files.hpp"
#include "dtrain/core/ticker.hpp"

namespace dtrain {

/// A new folder that lasts as long as this does. One whose process was killed is removed by the next of its
/// kind that this user makes on this host.
class ScratchFolder {
 public:
  /// Throws InputError if `parent` cannot be written in.
  ScratchFolder(const fs::path& parent, const std::string& kind, Pulse pulse = [] {});
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  Pulse pulse_;
  fs::path path_;
  std::optional<File> sign_of_life_;
};

}  // namespace dtrain
