#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/h5/array.hpp"
#include "dtrain/h5/object_info.hpp"
#include "dtrain/io/blocks.hpp"

namespace dtrain::h5 {

bool is_hdf5(const fs::path& path);

/// An HDF5 file that is open for reading. File locking is off, since some cluster file systems lack it.
class Reader {
 public:
  explicit Reader(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// A member of a compound dataset counts as an array, whose path is the dataset's, a slash and its name.
  [[nodiscard]] bool is_array(const std::string& name) const;
  [[nodiscard]] bool is_group(const std::string& name) const;
  /// The paths of all objects in the file, without the leading slash. A group comes before its members.
  /// Throws InputError if the file is over the limits on nesting, on a path's length or on objects.
  [[nodiscard]] std::vector<std::string> paths() const;
  /// The paths of the numeric datasets.
  [[nodiscard]] std::vector<std::string> arrays() const;
  [[nodiscard]] ObjectInfo object_info(const std::string& path) const;

  /// Throws InputError if the dataset is far larger than what was written of it, or lacks a source file.
  [[nodiscard]] Array open_array(const std::string& name) const;
  /// The files that a dataset's values depend on, through links, virtual datasets and external storage.
  [[nodiscard]] std::vector<fs::path> files_behind(const std::string& name) const;
  /// Whether the dataset is stored in this file itself, and not behind an external link.
  [[nodiscard]] bool is_stored_here(const std::string& name) const;
  [[nodiscard]] std::vector<int64_t> read_integers(const std::string& name) const;
  [[nodiscard]] std::string read_text(const std::string& name) const;
  /// Reads an integer attribute of `group`. Returns nullopt if it is missing or is not a single number.
  [[nodiscard]] std::optional<int64_t> read_attribute(const std::string& name,
                                                      const std::string& group = "/") const;
  [[nodiscard]] bool has_attribute(const std::string& name, const std::string& object) const;

 private:
  /// An object, and the path within its compound type that the rest of a name gives.
  struct Located {
    Handle object;
    std::vector<std::string> members;
  };

  [[nodiscard]] Located locate(const std::string& name) const;
  [[nodiscard]] Handle open(const std::string& name) const { return locate(name).object; }

  fs::path path_;
  Handle file_;
};

/// Writes a file that HDF5 1.10 can read. The file gets its name only in `commit`, once it is all on disk.
class Writer {
 public:
  /// Every dataset, and every piece of HDF5's own records, begins at a multiple of `alignment` bytes.
  explicit Writer(
      const fs::path& path, ProgressCallback on_progress = [] {},
      io::AtomicFile::Writers writers = io::AtomicFile::Writers::one, int64_t alignment = 1);

  /// The file's name until `commit`. Other processes may fill reserved ranges in it.
  [[nodiscard]] const fs::path& temporary() const { return atomic_.temporary(); }

  /// Writes a contiguous dataset, and creates its parent groups. The values are written without holding the
  /// HDF5 lock, so other threads can keep reading meanwhile.
  void write_array(const std::string& name, ElementType element, std::span<const int64_t> shape,
                   std::span<const std::byte> bytes);
  /// Creates a contiguous dataset, and returns its byte range in the file for `write_at` to fill later.
  [[nodiscard]] Range reserve(const std::string& name, ElementType element, std::span<const int64_t> shape);
  void write_at(int64_t offset, std::span<const std::byte> bytes) { values_.write_at(offset, bytes); }
  void write_text(const std::string& name, const std::string& contents);
  void write_attribute(const std::string& name, int64_t value, const std::string& group = "/");
  void commit();

 private:
  [[nodiscard]] Handle create(const std::string& name, int64_t type, int64_t space) const;
  void check(int64_t status) const;

  fs::path path_;
  io::AtomicFile atomic_;
  io::BlockWriter values_;
  Handle file_;
};

}  // namespace dtrain::h5
