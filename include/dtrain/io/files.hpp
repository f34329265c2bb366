#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "dtrain/core/filesystem.hpp"

namespace dtrain::io {

/// Owns a file descriptor. Every failed read or write throws an error that names the file.
class File {
 public:
  /// `overwrite` opens a file that must exist, and keeps its contents.
  enum class Mode : uint8_t { read, replace, append, update, overwrite };
  enum class Lock : uint8_t { taken, busy, unsupported };

  File(fs::path path, Mode mode);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// Fills `bytes` with the file's contents from `offset` on. Many threads may call this at once.
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  void write(std::string_view bytes);
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void sync();

  /// Tries to take an exclusive `flock`, which lasts until the file is closed or the process dies.
  Lock try_lock();
  /// Whether the path still leads to this open file. False once the file has been removed or replaced.
  [[nodiscard]] bool is_at_its_path() const;

 private:
  fs::path path_;
  int descriptor_;
};

/// A file that appears whole or not at all: write to `temporary()`, then commit.
class AtomicFile {
 public:
  /// Whether other processes may be writing the same file at the same time.
  enum class Writers : uint8_t { one, many };

  explicit AtomicFile(fs::path path, Writers writers = Writers::one);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  [[nodiscard]] const fs::path& temporary() const { return temporary_; }
  /// Flushes the temporary file to disk and renames it. `before_rename` may throw to cancel the rename.
  void commit(const std::function<void()>& before_rename = [] {});

 private:
  fs::path path_;
  fs::path temporary_;
};

void write_atomically(const fs::path& path, std::string_view contents);
/// Returns `path` if nothing has that name, and else the first of PATH.2, PATH.3 and so on that is free.
fs::path unused_name(const fs::path& path);

/// Whether the file, and the symbolic link to it if `path` is one, belong to the user of this process.
bool is_own_file(const fs::path& path);

std::string read_file(const fs::path& path);
/// Reads a file in /proc or /sys, where files do not report their size. Returns "" if it is unreadable.
std::string read_kernel_file(const fs::path& path);
/// Creates a folder and its parents. Throws InputError if the folder cannot be made or written to.
void make_folder(const fs::path& path);
std::string host_name();

}  // namespace dtrain::io
