#include "row_cache.hpp"

namespace dtrain::convert {

RowCache::RowCache(size_t width, const ImportContext& context)
    : width_(width), progress_(context.progress()), scratch_(context.options().folder) {
  progress_.begin("reading");
}

void RowCache::add(Row row) {
  constexpr int64_t kMaxRowsInABlock = 16384;
  constexpr size_t kBytesInABlock = size_t{4} << 20;
  for (const std::string_view cell : row) {
    buffer_ += as_text(bytes_of(static_cast<uint32_t>(cell.size())));
    buffer_ += cell;
  }
  if (++buffered_rows_ == kMaxRowsInABlock || buffer_.size() >= kBytesInABlock) flush();
}

void RowCache::flush() {
  if (buffered_rows_ == 0) return;
  blocks_.push_back({.bytes = scratch_.append(bytes_of_elements(buffer_)),
                     .checksum = checksum(bytes_of_elements(buffer_))});
  progress_.advance(std::exchange(buffered_rows_, 0));
  buffer_.clear();
}

void RowCache::visit(int64_t block, const std::function<void(Row)>& take) const {
  const std::string bytes = scratch_.read(blocks_.at(block).bytes);
  std::vector<std::string_view> row(width_);
  for (std::string_view rest = bytes; !rest.empty();) {
    for (std::string_view& cell : row) {
      uint32_t size = 0;
      std::memcpy(&size, rest.data(), sizeof size);
      cell = rest.substr(sizeof size, size);
      rest.remove_prefix(sizeof size + size);
    }
    take(row);
  }
}

ImportJobs RowCache::jobs(shards::FieldLayouts fields,
                          const std::function<void(Row, PartFile&)>& work) const {
  return {
      .fields = std::move(fields),
      .count = blocks(),
      .digest =
          [this](int64_t job) { return RandomKey(blocks_[job].bytes.size()).with(blocks_[job].checksum); },
      .work =
          [this, work](int64_t job, PartFile& part_file) {
            visit(job, [&](Row row) { part_file.try_sample([&] { work(row, part_file); }); });
          }};
}

}  // namespace dtrain::convert
