#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "dtrain/h5/element_type.hpp"
#include "dtrain/h5/handle.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::h5 {

/// Writes a new HDF5 file by appending rows to its datasets, in bounded memory. `close` gives the file its
/// name, replacing any file of that name. If `close` is never called, no file is left behind.
class Appender {
 public:
  /// Throws InputError if a file cannot be created at `path`.
  explicit Appender(const fs::path& path);

  /// Appends whole rows to the dataset `name`, of shape [rows, row_shape...]. The first call creates the
  /// dataset and its parent groups, even with no rows. Later calls must give the same type and row shape.
  void append(const std::string& name, ElementType element, std::span<const int64_t> row_shape,
              std::span<const std::byte> rows);
  /// Appends to a dataset of variable-length UTF-8 strings. HDF5 cannot store a NUL character in a string.
  void append_texts(const std::string& name, std::span<const std::string> texts);
  /// Sets a string attribute on the root group, replacing any attribute of the same name.
  void set_attribute(const std::string& name, const std::string& text);
  void close();

 private:
  struct Column {
    Handle dataset;
    Handle type;
    /// The dataset's current shape. The first axis is the number of rows appended so far.
    std::vector<int64_t> shape;
  };

  Column& column(const std::string& name, int64_t type, std::span<const int64_t> row_shape);
  void extend(Column& column, int64_t rows, const void* values);
  void check_open() const;
  void check(int64_t status);

  fs::path path_;
  io::AtomicFile atomic_;
  Handle file_;
  std::map<std::string, Column> columns_;
  bool failed_ = false;
};

}  // namespace dtrain::h5
