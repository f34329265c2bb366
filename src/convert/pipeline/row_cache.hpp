#pragma once

#include <functional>
#include <string>
#include <vector>

#include "import_context.hpp"
#include "scratch_file.hpp"

namespace dtrain::convert {

/// Stores rows of cells on disk, in blocks. A source that can be read only once, such as a pipe or a gzipped
/// file, can then be read again, and by many threads.
class RowCache {
 public:
  using Row = std::span<const std::string_view>;

  /// `width` is the number of cells in a row. `context` must outlive the cache.
  RowCache(size_t width, const ImportContext& context);

  void add(Row row);
  void add(std::initializer_list<std::string_view> row) { add(Row(row.begin(), row.size())); }
  /// Writes the buffered rows as a block. Call it after the last row.
  void flush();

  [[nodiscard]] int64_t blocks() const { return std::ssize(blocks_); }
  void visit(int64_t block, const std::function<void(Row)>& take) const;
  /// Returns one job for each block. Each row becomes one sample.
  [[nodiscard]] ImportJobs jobs(shards::FieldLayouts fields,
                                const std::function<void(Row, PartFile&)>& work) const;

 private:
  struct Block {
    Range bytes;
    uint32_t checksum = 0;
  };

  size_t width_;
  ConversionProgress& progress_;
  ScratchFile scratch_;
  std::vector<Block> blocks_;
  std::string buffer_;
  int64_t buffered_rows_ = 0;
};

}  // namespace dtrain::convert
