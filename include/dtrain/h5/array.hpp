#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/h5/element_type.hpp"
#include "dtrain/h5/handle.hpp"

namespace dtrain::h5 {

class ChunkReader;
class NumberFormat;

/// A numeric HDF5 dataset that is open for reading, from any number of threads.
class Array {
 public:
  /// The size limit of each array's cache of decompressed chunks.
  static constexpr int64_t kCacheBytes = int64_t{16} << 20;

  /// `name` identifies the dataset in error messages. Throws InputError if the dataset is not numeric.
  Array(Handle dataset, std::string name);

  [[nodiscard]] const std::vector<int64_t>& shape() const { return shape_; }
  /// The in-memory type that holds the dataset's values exactly.
  [[nodiscard]] ElementType element() const { return element_; }
  /// The values' byte offset in the file, if they can be read from there unchanged, bypassing HDF5.
  [[nodiscard]] std::optional<int64_t> file_offset() const { return file_offset_; }
  /// How many rows must be decompressed to read any one row; 0 if the dataset is not compressed.
  [[nodiscard]] int64_t compressed_chunk_rows() const { return compressed_rows_; }
  /// Whether the dataset is compressed, and reads as `element()` can decompress it on many threads at once.
  [[nodiscard]] bool decompresses_in_parallel() const { return chunk_reader_ != nullptr; }

  /// Reads a range of the first axis, converted to the type `as`. `out` must have exactly the right size.
  void read_rows(Range rows, ElementType as, std::span<std::byte> out) const;
  void read_all(ElementType as, std::span<std::byte> out) const;

 private:
  void check_output_size(int64_t elements, ElementType as, std::span<const std::byte> out) const;
  void read_by_library(Range rows, int64_t type, std::span<std::byte> out) const;
  void read(int64_t memory_space, int64_t file_space, int64_t type, std::span<std::byte> out) const;

  Handle dataset_;
  Handle type_;
  std::string name_;
  std::vector<int64_t> shape_;
  ElementType element_ = ElementType::uint8;
  std::optional<int64_t> file_offset_;
  int64_t compressed_rows_ = 0;
  /// Null if only HDF5 itself can convert the numbers (`format_`) or read the chunks (`chunk_reader_`).
  std::shared_ptr<const NumberFormat> format_;
  std::shared_ptr<ChunkReader> chunk_reader_;
};

}  // namespace dtrain::h5
