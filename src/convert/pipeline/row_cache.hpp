#pragma once

#include <functional>
#include <string>
#include <vector>

#include "import_context.hpp"
#include "scratch_file.hpp"

namespace dtrain {

/// Rows of cells, kept on disk in blocks. A source that can be read only once and from its start, such as a
/// pipe or a gzipped file, can then be read again, and by many threads.
class Spool {
 public:
  using Row = std::span<const std::string_view>;

  /// The intake must outlive it.
  Spool(size_t width, const Intake& intake);

  void add(Row row);
  void add(std::initializer_list<std::string_view> row) { add(Row(row.begin(), row.size())); }
  /// After the last row.
  void close();

  [[nodiscard]] int64_t blocks() const { return std::ssize(blocks_); }
  void visit(int64_t block, const std::function<void(Row)>& take) const;
  /// A job for each block, with each row as a sample.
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
