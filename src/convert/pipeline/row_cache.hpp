#pragma once

#include <functional>
#include <string>
#include <vector>

#include "import_context.hpp"
#include "scratch_file.hpp"

namespace dtrain {

/// Stores rows of cells on disk, in blocks. A source that can be read only once, such as a pipe or a gzipped
/// file, can then be read again, and by many threads.
class Spool {
 public:
  using Row = std::span<const std::string_view>;

  /// `width` is the number of cells in a row. `context` must outlive the cache.
  Spool(size_t width, const Intake& context);

  void add(Row row);
  void add(std::initializer_list<std::string_view> row) { add(Row(row.begin(), row.size())); }
  /// Writes the buffered rows as a block. Call it after the last row.
  void close();

  [[nodiscard]] int64_t blocks() const { return std::ssize(blocks_); }
  void visit(int64_t block, const std::function<void(Row)>& take) const;
  /// Returns one job for each block. Each row becomes one sample.
  [[nodiscard]] Jobs jobs(Layouts fields, const std::function<void(Row, Piece&)>& work) const;

 private:
  struct Block {
    Range bytes;
    uint32_t checksum = 0;
  };

  size_t width_;
  Meter& meter_;
  Spill spill_;
  std::vector<Block> blocks_;
  std::string waiting_;
  int64_t rows_waiting_ = 0;
};

}  // namespace dtrain
