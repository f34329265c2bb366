#pragma once

#include <optional>
#include <string>

#include "dtrain/core/background.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::io {

/// A temporary folder that is removed with this object. If the process is killed, the folder is removed when
/// the same user next makes a ScratchFolder of the same `kind` in the same parent on this host.
class ScratchFolder {
 public:
  /// Throws InputError if `parent` cannot be written in.
  ScratchFolder(const fs::path& parent, const std::string& kind, ProgressCallback on_progress = [] {});
  ~ScratchFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  ProgressCallback on_progress_;
  fs::path path_;
  std::optional<File> lock_file_;
};

}  // namespace dtrain::io
